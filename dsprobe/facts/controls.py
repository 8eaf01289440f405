"""Drawing each fact's controls."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple
from functools import cache

from dsprobe.facts import wordnet
from dsprobe.facts.items import IS_A, Fact, FactSet, Item
from dsprobe.seeds import generator

# Can the candidate stand in for the object after this subject and relation?
Fits = Callable[[str, str, str, str], bool]


class Knowledge:
    """A source's true triples, together with WordNet's if its siblings come from there."""

    def __init__(self, source: FactSet) -> None:
        self._use_wordnet = source.siblings_from_wordnet
        self._objects: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._children: dict[str, set[str]] = defaultdict(set)
        for subject, relation, ending in source.true_triples:
            self._objects[subject, relation].add(ending)
            if relation == IS_A:
                self._children[ending].add(subject)
        if self._use_wordnet:
            wordnet.load()
        self.siblings = cache(self._siblings)
        self.objects_of = cache(self._objects_of)
        self.true_of = cache(self._true_of)

    def _siblings(self, member: str, category: str) -> set[tuple[str, str]]:
        if self._use_wordnet:
            return wordnet.siblings(member, category)
        return {(child, "") for parent in self._objects[category, IS_A] for child in self._children[parent]}

    def _objects_of(self, sibling: str, synset: str, relation: str) -> set[str]:
        listed = self._objects[sibling, relation]
        if not synset:
            return listed
        # A triple is about a word, not a sense: the sweater who is a worker has no collar.
        if not wordnet.is_first_sense(sibling, synset):
            listed = listed & wordnet.true_of_sense(synset, relation)
        return listed | wordnet.own_objects(synset, relation)

    def _true_of(self, member: str, category: str, relation: str) -> set[str]:
        """What holds of the member or its class. Errs towards true, which costs a control at worst."""
        subjects = {member, category} | self._objects[member, IS_A] | self._objects[category, IS_A]
        endings: set[str] = set()
        if self._use_wordnet:
            subjects |= wordnet.classes_above(member, category)
            endings = wordnet.true_of(member, relation) | wordnet.true_of(category, relation)
        endings.update(*(self._objects[subject, relation] for subject in subjects))
        # Who desires "eat well" desires "eat", and a "woody plant" is a "plant".
        return endings | {word for ending in endings for word in ending.split()}


def draw_controls(fact: Fact, knowledge: Knowledge, fits: Fits, seed: int) -> Item | None:
    """Draw a sibling and one of its objects, neither known to be true of the member or its class."""
    own_words = {fact.member, fact.category, fact.object}
    bad_siblings = own_words | knowledge.true_of(fact.member, fact.category, IS_A)
    bad_controls = own_words | knowledge.true_of(fact.member, fact.category, fact.relation)
    # Keyed by the fact, so that its controls do not depend on which other facts were kept.
    random = generator("controls", seed, *astuple(fact))
    siblings = sorted(knowledge.siblings(fact.member, fact.category))
    for sibling, synset in (siblings[index] for index in random.permutation(len(siblings))):
        controls = sorted(knowledge.objects_of(sibling, synset, fact.relation) - bad_controls - {sibling})
        if not controls or sibling in bad_siblings or not fits(fact.member, IS_A, fact.category, sibling):
            continue
        for control in (controls[index] for index in random.permutation(len(controls))):
            if fits(fact.category, fact.relation, fact.object, control):
                return Item(fact.member, fact.category, fact.relation, fact.object, sibling, control, synset)
    return None

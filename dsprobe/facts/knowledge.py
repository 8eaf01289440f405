"""What is known to be true, so that no control or novel object is."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from dsprobe.facts import wordnet
from dsprobe.facts.items import IS_A, Item, Triple


class Knowledge:
    """A source's true triples, with or without WordNet's. Case tells words apart only with `keep_case`."""

    def __init__(self, true_triples: Iterable[Triple], use_wordnet: bool, keep_case: bool = False) -> None:
        self._keep_case = keep_case
        self._use_wordnet = use_wordnet
        # By subject and relation.
        self._objects: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._children: dict[str, set[str]] = defaultdict(set)  # by class
        for subject, relation, object_ in true_triples:
            self._objects[self._key(subject), relation.casefold()].add(object_)
            if relation == IS_A:
                self._children[object_].add(subject)
        if use_wordnet:
            wordnet.load()
        self.siblings = cache(self._siblings)
        self.objects_of = cache(self._objects_of)
        self._true_of = cache(self._find_true_of)

    def holds(self, item: Item, relation: str, word: str) -> bool:
        """Is "<member or class> <relation> <word>" known to be true? The item's own words count as true."""
        own_words = {self._key(each) for each in (item.member, item.category, item.object)}
        word = self._key(word)
        return word in own_words or word in self._true_of(item.member, item.category, relation)

    def _key(self, word: str) -> str:
        return word if self._keep_case else word.casefold()

    def _listed(self, subject: str, relation: str) -> set[str]:
        """The objects that the source itself gives this subject, with no inheritance."""
        return self._objects[self._key(subject), relation.casefold()]

    def _siblings(self, member: str, category: str) -> set[tuple[str, str]]:
        """(word, synset) for the classes that share a parent with this one. Without WordNet, no synsets."""
        if self._use_wordnet:
            return wordnet.siblings(member, category)
        return {(child, "") for parent in self._listed(category, IS_A) for child in self._children[parent]}

    def _objects_of(self, sibling: str, synset: str, relation: str) -> set[str]:
        """What is true of a sibling under the relation, and so could serve as a control."""
        listed = self._listed(sibling, relation)
        if not synset:
            return listed
        # A triple is about a word, not a sense: the sweater who is a worker has no collar.
        if not wordnet.is_first_sense(sibling, synset):
            listed = listed & wordnet.true_of_sense(synset, relation)
        return listed | wordnet.own_objects(synset, relation)

    def _find_true_of(self, member: str, category: str, relation: str) -> set[str]:
        """The objects of the member, its class and the classes above them.

        It errs towards true, which costs a control at worst.
        """
        subjects = {member, category} | self._listed(member, IS_A) | self._listed(category, IS_A)
        objects: set[str] = set()
        if self._use_wordnet:
            subjects |= wordnet.classes_above(member, category)
            objects = wordnet.true_of(member, relation) | wordnet.true_of(category, relation)
        objects.update(*(self._listed(subject, relation) for subject in subjects))
        # Who desires "eat well" desires "eat", and a "woody plant" is a "plant".
        return {self._key(word) for phrase in objects for word in (phrase, *phrase.split())}

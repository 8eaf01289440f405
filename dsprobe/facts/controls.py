"""Drawing each fact's controls: a sibling of its class, and an object that is false of its member.

Each fact seeds its own generator, so adding or removing other facts does not shift its draws.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from dsprobe.facts.checks import malformed
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.items import IS_A, FactSet, Item
from dsprobe.facts.knowledge import Knowledge
from dsprobe.runtime.errors import UserError
from dsprobe.runtime.seeds import generator

T = TypeVar("T", str, tuple[str, str])
# Takes a subject, a wording, the correct object and a candidate. Can the candidate stand in for the object?
_Fits = Callable[[str, str, str, str], bool]


def draw_controls(item: Item, knowledge: Knowledge, fits: _Fits, seed: int) -> Item | None:
    """The item with a sibling and one of the sibling's objects, neither known to be true of it.

    A sibling or control that the item already has is kept. None if there is no such pair.
    """
    random = generator("controls", seed, *item.fact)
    siblings = knowledge.siblings(item.member, item.category)
    if item.sibling:
        siblings = {(word, synset) for word, synset in siblings if word == item.sibling}
    for sibling, synset in _shuffled(siblings, random):
        objects = {item.control} if item.control else knowledge.objects_of(sibling, synset, item.relation)
        controls = [word for word in objects - {sibling} if not knowledge.holds(item, item.relation, word)]
        if not controls:
            continue
        if not item.sibling and not _can_be_sibling(item, sibling, knowledge, fits):
            continue
        for control in _shuffled(controls, random):
            if item.control or fits(item.category, item.wording, item.object, control):
                return replace(item, sibling=sibling, control=control, synset=synset)
    return None


class TableControls:
    """Fills the gaps in a user's table: from its other classes, and failing that from WordNet."""

    def __init__(
        self, table: FactSet, knowledge: Knowledge, encoder: ClozeEncoder, one_piece: bool, seed: int
    ) -> None:
        self._table = table
        self._knowledge = knowledge
        self._seed = seed
        # Strictest first: a control of another length is the last resort.
        self._fits = [encoder.can_replace] if one_piece else [encoder.can_replace, encoder.can_follow]
        well_formed = [item for item in table.facts if not malformed(item)]
        self._classes = {item.category for item in well_formed}
        # By relation, the (class, object) pairs that the table states.
        self._claims: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for item in well_formed:
            self._claims[item.relation.casefold()].add((item.category, item.object))

    def fill(self, item: Item) -> Item | None:
        """The item with both a sibling and a control, or None if they cannot be found."""
        for fits in self._fits:
            filled = self._from_table(item, fits)
            if filled.sibling and filled.control:
                return filled
        with_control = replace(item, control=filled.control)
        for fits in self._fits:
            if drawn := draw_controls(with_control, self._with_wordnet, fits, self._seed):
                return drawn
        return None

    def _from_table(self, item: Item, fits: _Fits) -> Item:
        """The item with what the table can give. Its sibling or its control may still be empty."""

        def is_sibling(word: str) -> bool:
            if item.sibling:
                return word == item.sibling
            return _can_be_sibling(item, word, self._knowledge, fits)

        def is_control(word: str) -> bool:
            if item.control:
                return word == item.control
            is_false = not self._knowledge.holds(item, item.relation, word)
            return is_false and fits(item.category, item.wording, item.object, word)

        random = generator("table controls", self._seed, *item.fact)
        claims = list(_shuffled(self._claims[item.relation.casefold()], random))
        for sibling, control in claims:
            if is_sibling(sibling) and is_control(control):
                return replace(item, sibling=sibling, control=control)
        # No class of the table gives both, so each is looked for alone.
        sibling = item.sibling or next(filter(is_sibling, _shuffled(self._classes, random)), "")
        control = item.control or next((word for _, word in claims if is_control(word)), "")
        return replace(item, sibling=sibling, control=control)

    @cached_property
    def _with_wordnet(self) -> Knowledge:
        try:
            return Knowledge(self._table.true_triples, use_wordnet=True)
        except UserError as error:
            raise UserError(f"{error} Or give every row its sibling and control.") from error


def _can_be_sibling(item: Item, word: str, knowledge: Knowledge, fits: _Fits) -> bool:
    return not knowledge.holds(item, IS_A, word) and fits(item.member, IS_A, item.category, word)


def _shuffled(choices: Iterable[T], random: np.random.Generator) -> Iterator[T]:
    ordered = sorted(choices)  # A set's own order differs between processes.
    return (ordered[index] for index in random.permutation(len(ordered)))

"""What can be wrong with a fact. A check takes an item and returns the cause in words, or None."""

import re
from dataclasses import dataclass, field

from analysis.store.columns import MASK
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.items import IS_A, OPPOSITE_OF, Item
from dsprobe.facts.knowledge import Knowledge
from dsprobe.facts.wording import OBJECT, frame_for

LONGEST_STATEMENT = 300  # characters

_WORD_COLUMNS = ("member", "category", "object", "sibling", "control")


def malformed(item: Item) -> str | None:
    """Faults of typing, which hold whatever the model."""
    for column in _WORD_COLUMNS:
        word = getattr(item, column)
        if re.match(r"an? ", word, re.IGNORECASE):
            return f'the article in its {column} "{word}" would leak the answer; put it in the relation'
        if word.endswith(".") and column != "member":
            return f'its {column} "{word}" ends in a full stop, which belongs to the sentence'
    text = " ".join([item.wording, *(getattr(item, column) for column in _WORD_COLUMNS)])
    if MASK in text:
        return f"it holds {MASK}; a template marks the object with {OBJECT}"
    if len(text) > LONGEST_STATEMENT:
        return f"it is over {LONGEST_STATEMENT} characters long"
    return None


def not_inherited(item: Item) -> str | None:
    """An "is a" fact only repeats the class statement, and members do not inherit antonyms."""
    if item.relation.casefold() in (IS_A, OPPOSITE_OF):
        return f'the strict rules take no "{item.relation}" facts (--set facts.rules=paper does)'
    return None


@dataclass
class Duplicates:
    """A check that remembers the facts it has seen, and faults each one that comes again."""

    keep_case: bool
    _first_places: dict[tuple[str, ...], str] = field(default_factory=dict)

    def __call__(self, item: Item) -> str | None:
        key = item.fact if self.keep_case else tuple(word.casefold() for word in item.fact)
        if key in self._first_places:
            _file, _, row = self._first_places[key].rpartition(", ")
            return f"it is a duplicate of {row}"
        self._first_places[key] = item.place
        return None


@dataclass(frozen=True)
class ReadingChecks:
    """The checks that depend on the model's tokenizer. With `one_piece`, scored words must be one token."""

    encoder: ClozeEncoder
    one_piece: bool

    def object(self, item: Item) -> str | None:
        """The object must be scorable in the statements about both the class and the member."""
        if cause := self.encoder.wording_fault(item.template):
            return cause
        return self._unscorable("object", item.object, item.wording, item.category, item.member)

    def category(self, item: Item) -> str | None:
        """The class must be scorable, as the object of the class statement."""
        return self._unscorable("class", item.category, IS_A, item.member)

    def unknown_word(self, item: Item) -> str | None:
        text = frame_for(item.member, item.wording, item.object, self.encoder.rules).filled(item.object)
        return None if self.encoder.knows(text) else f'a word of "{text}" is unknown to the tokenizer'

    def given_controls(self, item: Item, knowledge: Knowledge) -> str | None:
        """A control or sibling that the user gave must be false, and scorable in the correct word's place."""
        for name, word, correct, wording, subject, relation in [
            ("control", item.control, item.object, item.wording, item.category, item.relation),
            ("sibling", item.sibling, item.category, IS_A, item.member, IS_A),
        ]:
            if not word:
                continue
            if knowledge.holds(item, relation, word):
                return f'its {name} "{word}" is true of the subject'
            if not self.encoder.same_article(subject, wording, correct, word):
                return f'"{correct}" and "{word}" take different articles, which would leak the answer'
            if cause := self._unscorable(name, word, wording, subject, item.member):
                return cause
        return None

    def several_pieces(self, item: Item) -> str | None:
        """A remark, not a fault: a word of several tokens is scored, but has no rank in the vocabulary."""
        words = [(item.object, item.wording), (item.control, item.wording), (item.category, IS_A)]
        for word, wording in words:
            if self.encoder.pieces(item.member, wording, word) > 1:
                return f'"{word}" is in several pieces: they are all scored, but it has no rank.'
        return None

    def _unscorable(self, name: str, word: str, wording: str, *subjects: str) -> str | None:
        """Why `word` cannot be the object after one of these subjects. `name` is its role in messages."""
        for subject in subjects:
            pieces = self.encoder.pieces(subject, wording, word)
            if not pieces:
                return f'its {name} "{word}" is unknown to the tokenizer, or joins a neighbouring word'
            if pieces > 1 and self.one_piece:
                return f'its {name} "{word}" is in several pieces (facts.one_piece=false keeps it)'
        return None

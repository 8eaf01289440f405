"""What can be wrong with a fact. Each check returns the cause, or None."""

import re
from dataclasses import dataclass, field

from analysis.store.columns import MASK
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.items import IS_A, OPPOSITE_OF, Item
from dsprobe.facts.knowledge import Knowledge
from dsprobe.facts.wording import OBJECT, frame_for

LONGEST_STATEMENT = 300  # characters

_WORDS = ("member", "category", "object", "sibling", "control")


def malformed(item: Item) -> str | None:
    for column in _WORDS:
        word = getattr(item, column)
        if re.match(r"an? ", word, re.IGNORECASE):
            return f'the article in its {column} "{word}" would leak the answer; put it in the relation'
        if word.endswith(".") and column != "member":
            return f'its {column} "{word}" ends in a full stop, which belongs to the sentence'
    text = " ".join([item.wording, *(getattr(item, column) for column in _WORDS)])
    if MASK in text:
        return f"it holds {MASK}; a template marks the object with {OBJECT}"
    return f"it is over {LONGEST_STATEMENT} characters long" if len(text) > LONGEST_STATEMENT else None


def not_inherited(item: Item) -> str | None:
    if item.relation.casefold() in (IS_A, OPPOSITE_OF):
        return f'the strict rules take no "{item.relation}" facts (--set facts.rules=paper does)'
    return None


@dataclass
class Duplicates:
    _first_places: dict[tuple[str, ...], str] = field(default_factory=dict)

    def __call__(self, item: Item) -> str | None:
        key = tuple(word.casefold() for word in item.fact)
        if key in self._first_places:
            return f"it is a duplicate of {self._first_places[key].rpartition(', ')[2]}"
        self._first_places[key] = item.place
        return None


@dataclass(frozen=True)
class ReadingChecks:
    """Those that depend on the model."""

    encoder: ClozeEncoder
    one_piece: bool

    def object(self, item: Item) -> str | None:
        if cause := self.encoder.wording_fault(item.template):
            return cause
        return self._unscorable("object", item.object, item.wording, item.category, item.member)

    def category(self, item: Item) -> str | None:
        return self._unscorable("class", item.category, IS_A, item.member)

    def unknown_word(self, item: Item) -> str | None:
        said = frame_for(item.member, item.wording, item.object, self.encoder.rules).filled(item.object)
        return None if self.encoder.knows(said) else f'a word of "{said}" is unknown to the tokenizer'

    def given_controls(self, item: Item, knowledge: Knowledge) -> str | None:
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
        """Worth a remark, though the item is kept."""
        words = [(item.object, item.wording), (item.control, item.wording), (item.category, IS_A)]
        split = [word for word, wording in words if self.encoder.pieces(item.member, wording, word) > 1]
        return (
            f'"{split[0]}" is in several pieces: they are all scored, but it has no rank.' if split else None
        )

    def _unscorable(self, name: str, word: str, wording: str, *subjects: str) -> str | None:
        for subject in subjects:
            pieces = self.encoder.pieces(subject, wording, word)
            if not pieces:
                return f'its {name} "{word}" is unknown to the tokenizer, or joins a neighbouring word'
            if pieces > 1 and self.one_piece:
                return f'its {name} "{word}" is in several pieces (facts.one_piece=false keeps it)'
        return None

"""Statements as token ids, with the place of the object."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from transformers import PreTrainedTokenizerBase

from dsprobe.facts.wording import Frame, frame_for
from dsprobe.settings.recipe import Rules


@dataclass(frozen=True)
class Cloze:
    """A whole sentence, whose object is `tokens[start:end]`."""

    tokens: tuple[int, ...]
    start: int
    end: int

    @property
    def pieces(self) -> int:
        return self.end - self.start


def _no_fault(template: str) -> None:
    return None


class ClozeEncoder:
    """How one model reads statements.

    `wording_fault` takes an item's template (empty for a relation in plain words) and returns why
    this kind of model cannot read it, or None.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        rules: Rules,
        wording_fault: Callable[[str], str | None] = _no_fault,
    ) -> None:
        self.tokenizer = tokenizer
        self.rules = rules
        self.wording_fault = wording_fault
        self.cloze = cache(self._cloze)
        self.knows = cache(self._knows)

    def _cloze(self, frame: Frame, word: str) -> Cloze | None:
        """None if the word is unknown, or shares a piece with its neighbours."""
        start, end = len(frame.before), len(frame.before) + len(word)
        # A byte-level tokenizer counts the space before a word as part of it.
        earliest = len(frame.before.removesuffix(" "))
        encoded = self.tokenizer(
            frame.filled(word),
            return_offsets_mapping=True,
            return_special_tokens_mask=True,
            split_special_tokens=True,
        )
        tokens, spans = encoded["input_ids"], encoded["offset_mapping"]
        places = [
            place
            for place, (first, last) in enumerate(spans)
            if first < end and last > earliest and not encoded["special_tokens_mask"][place]
        ]
        if not places or not earliest <= spans[places[0]][0] <= start or spans[places[-1]][1] != end:
            return None
        if any(tokens[place] == self.tokenizer.unk_token_id for place in places):
            return None
        return Cloze(tuple(tokens), places[0], places[-1] + 1)

    def _knows(self, text: str) -> bool:
        pieces = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return self.tokenizer.unk_token_id not in pieces

    def pieces(self, subject: str, wording: str, ending: str) -> int:
        """Of the object in its sentence; 0 if it cannot be scored."""
        cloze = self.cloze(frame_for(subject, wording, ending, self.rules), ending)
        return cloze.pieces if cloze else 0

    def same_article(self, subject: str, wording: str, ending: str, other: str) -> bool:
        return frame_for(subject, wording, ending, self.rules) == frame_for(
            subject, wording, other, self.rules
        )

    def can_follow(self, subject: str, wording: str, ending: str, candidate: str) -> bool:
        is_scorable = self.pieces(subject, wording, candidate) > 0
        return is_scorable and self.same_article(subject, wording, ending, candidate)

    def can_replace(self, subject: str, wording: str, ending: str, candidate: str) -> bool:
        """With as many pieces as the object, since every further piece costs log-probability."""
        is_as_long = self.pieces(subject, wording, candidate) == self.pieces(subject, wording, ending)
        return is_as_long and self.can_follow(subject, wording, ending, candidate)

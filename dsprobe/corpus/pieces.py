"""Long documents cut at sentence ends into pieces, so that memory does not grow with a document's length."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsprobe.corpus.sentences import Splitter
from dsprobe.runtime.console import say

PIECE_CHARACTERS = 100_000

_WINDOW_CHARACTERS = 2_000  # at a piece's end, where a sentence end is looked for first
_CONTEXT_CHARACTERS = 40
_LAST_WORD = re.compile(r"\s\S{0,1000}\Z")


class Piece(NamedTuple):
    """Whole sentences of one document. Most documents are one piece.

    A token depends on its neighbours, so a piece comes with a little of the text on either side.
    """

    text: str
    before: str  # with single spaces, and one at its end if any stands between it and the text
    after: str  # likewise, with one at its start
    document_hash: bytes | None  # in a document's last piece: of its text, whatever the spacing


def cut_into_pieces(passages: Iterable[tuple[str, bool]], splitter: Splitter) -> Iterator[Piece]:
    """`passages` are (text, whether it ends its document), cut anywhere and of any length."""
    digest, tail = hashlib.blake2b(digest_size=8), ""
    for text, following in _cut_at_sentence_ends(passages, splitter):
        words = " ".join(text.split())
        before = tail.rstrip() + _gap(tail, text)
        if words:
            digest.update((_gap(tail, text) + words).encode())
        if following is None:
            yield Piece(text, before, "", digest.digest())
            digest, tail = hashlib.blake2b(digest_size=8), ""
        else:
            yield Piece(text, before, (_gap(text, following) + " ".join(following.split())).rstrip(), None)
            closing_space = " " if words and text[-1].isspace() else ""
            tail = (before + words + closing_space)[-_CONTEXT_CHARACTERS:]


def _gap(left: str, right: str) -> str:
    """One space if there is any white space where the two texts meet."""
    return " " if left and (left[-1].isspace() or right[:1].isspace()) else ""


def _cut_at_sentence_ends(
    passages: Iterable[tuple[str, bool]], splitter: Splitter
) -> Iterator[tuple[str, str | None]]:
    """Stretches of at most `PIECE_CHARACTERS`, each with the start of its document's rest, or None."""
    held = ""
    has_warned = False
    for passage, ends_document in passages:
        text, start = held + passage, 0
        while len(text) - start > PIECE_CHARACTERS:
            stretch = text[start : start + PIECE_CHARACTERS]
            end = _late_sentence_end(stretch, splitter)
            if end is None:
                last_word = _LAST_WORD.search(stretch, PIECE_CHARACTERS // 2)
                end = last_word.start() if last_word else len(stretch)
                if not has_warned and not stretch.isspace():
                    _warn_of_long_sentences(splitter)
                    has_warned = True
            start += end
            yield stretch[:end], text[start : start + _CONTEXT_CHARACTERS]
        if ends_document:
            yield text[start:], None
        held = "" if ends_document else text[start:]


def _late_sentence_end(stretch: str, splitter: Splitter) -> int | None:
    """An offset near the end of the stretch at which the whole document has a sentence end too."""
    start = max(len(stretch) - _WINDOW_CHARACTERS, 0)
    # A window's edges may cut a word, so the sentence ends next to them are not to be trusted.
    before = splitter(stretch[start:])[:-2]
    if len(before) < 2:
        start, before = 0, splitter(stretch)[:-1]
    if not before:
        return None
    # The splitter changed the spacing, so the place is found again by counting what is not space.
    letters = len("".join(before).replace(" ", ""))
    reaching = re.compile(rf"(?:\s*\S){{{letters}}}").match(stretch, start)
    assert reaching
    return reaching.end()


def _warn_of_long_sentences(splitter: Splitter) -> None:
    advice = " If each line is a sentence, use --set corpus.sentences=lines." if splitter.punkt else ""
    say(f"A sentence of over {PIECE_CHARACTERS:,} characters is cut into several.{advice}")

"""Rows of text: sentence-order pairs, or plain passages for a model that never learnt that order."""

from dataclasses import dataclass

import numpy as np

from dsprobe.corpus.spans import SPECIAL_TOKENS_IN_A_PAIR
from dsprobe.corpus.store import TokenStore
from dsprobe.corpus.tokenizer import Vocabulary


@dataclass(frozen=True)
class Pairs:
    """Padded rows, before masking."""

    tokens: np.ndarray
    word_starts: np.ndarray
    segments: np.ndarray
    lengths: np.ndarray
    swapped: np.ndarray


def make_pairs(
    store: TokenStore, spans: np.ndarray, length: int, vocabulary: Vocabulary, random: np.random.Generator
) -> Pairs:
    """`[CLS] first [SEP] second [SEP]`: two adjacent runs of sentences, swapped half the time."""
    first_sentence, end_sentence = spans.T
    middle_sentence = random.integers(first_sentence + 1, end_sentence)
    start, middle, end = store.sentence_bounds[np.stack([first_sentence, middle_sentence, end_sentence])]
    swapped = random.random(len(spans)) < 0.5
    first_start, second_start = np.where(swapped, [middle, start], [start, middle])
    sizes = np.where(swapped, [end - middle, middle - start], [middle - start, end - middle])
    first_size, second_size = _fit(sizes[0], sizes[1], room=length - SPECIAL_TOKENS_IN_A_PAIR)

    column = np.arange(length)
    first_offsets, second_offsets = column - 1, column - 2 - first_size[:, None]
    in_first = _within(first_offsets, first_size)
    is_text = in_first | _within(second_offsets, second_size)
    source = np.where(in_first, first_start[:, None] + first_offsets, second_start[:, None] + second_offsets)
    lengths = first_size + second_size + SPECIAL_TOKENS_IN_A_PAIR
    in_row = column < lengths[:, None]

    tokens = np.where(in_row, vocabulary.sep, vocabulary.pad)
    tokens[:, 0] = vocabulary.cls
    tokens[is_text] = store.tokens[source[is_text]]
    word_starts = np.ones(tokens.shape, bool)
    word_starts[is_text] = store.word_starts[source[is_text]]
    return Pairs(tokens, word_starts, (in_row & (second_offsets >= 0)).astype(np.int64), lengths, swapped)


def make_passages(
    store: TokenStore, spans: np.ndarray, length: int, vocabulary: Vocabulary, wrap: bool
) -> Pairs:
    """Each span in its own order as one segment, between `[CLS]` and `[SEP]` if `wrap`."""
    start, end = store.sentence_bounds[spans.T]
    sizes = np.minimum(end - start, length - 2 * wrap)
    offsets = np.arange(length) - wrap
    is_text = _within(offsets, sizes)
    source = (start[:, None] + offsets)[is_text]
    tokens, word_starts = np.full(is_text.shape, vocabulary.pad), np.ones(is_text.shape, bool)
    tokens[is_text], word_starts[is_text] = store.tokens[source], store.word_starts[source]
    if wrap:
        tokens[:, 0], tokens[np.arange(len(spans)), sizes + 1] = vocabulary.cls, vocabulary.sep
    return Pairs(tokens, word_starts, np.zeros_like(tokens), sizes + 2 * wrap, np.zeros(len(spans), bool))


def _within(offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (offsets >= 0) & (offsets < sizes[:, None])


def _fit(first: np.ndarray, second: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Shorten the longer segment, from its end. Only two sentences that overfill a row alone are ever cut.

    This looks at the row's order and never the document's, or a ragged edge would give the label away.
    """
    first = np.minimum(first, np.maximum(room - second, room // 2))
    return first, np.minimum(second, room - first)

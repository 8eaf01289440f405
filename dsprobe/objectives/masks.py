"""Whole-word masking."""

import numpy as np

from dsprobe.corpus.tokenizer import Vocabulary
from dsprobe.model.rows import Rows
from dsprobe.objectives.batches import NO_LABEL
from dsprobe.objectives.text_rows import TextRows


def mask_whole_words(
    text: TextRows, vocabulary: Vocabulary, rate: float, random: np.random.Generator
) -> tuple[Rows, np.ndarray]:
    """The rows as the model sees them, and their labels: (rows, width), with each target's true token."""
    is_target = _choose_targets(text.word_starts, ~vocabulary.is_special[text.tokens], rate, random)
    tokens = _corrupt(text.tokens, is_target, vocabulary, random)
    return Rows(tokens, text.segments, text.lengths), np.where(is_target, text.tokens, NO_LABEL)


def _choose_targets(
    word_starts: np.ndarray, maskable: np.ndarray, rate: float, random: np.random.Generator
) -> np.ndarray:
    """About `rate` of each row's maskable tokens, by whole words, and at least one. All are (rows, width)."""
    rows, length = word_starts.shape
    word = word_starts.cumsum(axis=1) - 1
    word_in_batch = word + length * np.arange(rows)[:, None]
    # The maskable pieces of each row's first word, second word, and so on.
    sizes = np.bincount(word_in_batch[maskable], minlength=rows * length).reshape(rows, length)

    # Words are taken in a random order, each if its midpoint lies within the row's budget.
    # Asking that all of it fit would pass over long words and fall short of the rate.
    order = np.where(sizes > 0, random.random((rows, length)), np.inf).argsort(axis=1, kind="stable")
    ordered_sizes = np.take_along_axis(sizes, order, axis=1)
    taken = ordered_sizes.cumsum(axis=1) - ordered_sizes / 2 <= rate * sizes.sum(axis=1, keepdims=True)
    taken[:, 0] = True

    chosen = np.empty_like(taken)
    np.put_along_axis(chosen, order, taken, axis=1)
    return np.take_along_axis(chosen, word, axis=1) & maskable


def _corrupt(
    tokens: np.ndarray, is_target: np.ndarray, vocabulary: Vocabulary, random: np.random.Generator
) -> np.ndarray:
    """Of the targets, 80% become [MASK], 10% a random ordinary token, and 10% stay."""
    targets = tokens[is_target]
    fate = random.random(len(targets))
    strangers = random.choice(np.flatnonzero(~vocabulary.is_special), len(targets))
    corrupted = tokens.copy()
    corrupted[is_target] = np.select([fate < 0.8, fate < 0.9], [vocabulary.mask, strangers], targets)
    return corrupted

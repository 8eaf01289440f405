"""Whole-word masking."""

import numpy as np

from dsprobe.corpus.tokenizer import Vocabulary


def choose_targets(
    word_starts: np.ndarray, maskable: np.ndarray, rate: float, random: np.random.Generator
) -> np.ndarray:
    """About `rate` of each row's maskable tokens, by whole words, and at least one word."""
    rows, length = word_starts.shape
    word = word_starts.cumsum(axis=1) - 1
    word_in_batch = word + length * np.arange(rows)[:, None]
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


def corrupt(
    tokens: np.ndarray, is_target: np.ndarray, vocabulary: Vocabulary, random: np.random.Generator
) -> np.ndarray:
    """Of the targets, 80% become [MASK], 10% a random ordinary token, and 10% stay."""
    targets = tokens[is_target]
    fate = random.random(len(targets))
    strangers = random.choice(np.flatnonzero(~vocabulary.is_special), len(targets))
    corrupted = tokens.copy()
    corrupted[is_target] = np.select([fate < 0.8, fate < 0.9], [vocabulary.mask, strangers], targets)
    return corrupted

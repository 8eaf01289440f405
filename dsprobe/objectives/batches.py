"""Batches as pure functions of the corpus, a seed and a step."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from transformers import PreTrainedTokenizerBase

from dsprobe.corpus.shuffle import shuffled
from dsprobe.corpus.spans import Spans, ensure_spans
from dsprobe.corpus.store import TOKENIZER, TokenStore
from dsprobe.corpus.tokenizer import Vocabulary, open_tokenizer
from dsprobe.model.rows import Rows
from dsprobe.objectives.masks import choose_targets, corrupt
from dsprobe.objectives.text_rows import make_pairs, make_passages
from dsprobe.runtime.seeds import generator
from dsprobe.settings.recipe import Recipe

NO_LABEL = -100

# Masked words and sentence order; masked words alone; or the next token.
Objective = Literal["pairs", "masked", "causal"]


@dataclass(frozen=True)
class Batch(Rows):
    """`labels` holds the token to predict and `swapped` the sentence order, or `NO_LABEL`."""

    labels: np.ndarray
    swapped: np.ndarray

    @property
    def target_count(self) -> int:
        return int((self.labels != NO_LABEL).sum())


@dataclass(frozen=True)
class Corpus:
    """A token store, cut into rows as a recipe asks."""

    store: TokenStore
    tokenizer: PreTrainedTokenizerBase
    vocabulary: Vocabulary
    spans: Spans
    length: int
    mask_rate: float
    objective: Objective

    @classmethod
    def open(cls, folder: Path, recipe: Recipe, objective: Objective = "pairs") -> Self:
        store = TokenStore.open(folder)
        tokenizer = open_tokenizer(str(folder / TOKENIZER))
        length = recipe.training.length
        spans = ensure_spans(store, length, recipe.corpus.held_out, len(tokenizer))
        return cls(
            store, tokenizer, Vocabulary.of(tokenizer), spans, length, recipe.training.mask_rate, objective
        )

    def training_batch(self, seed: int, step: int, rows: int) -> Batch:
        """The batch of update number `step`, counted from 1. An epoch visits every span once."""
        return self._batch(self.spans.training, (step - 1) * rows, rows, "training", seed)

    def background_batch(self, seed: int, background: int, rows: int) -> Batch:
        return self._batch(self.spans.training, background * rows, rows, "background", seed)

    def estimation_batch(self, seed: int, number: int, rows: int) -> Batch:
        return self._batch(self.spans.training, number * rows, rows, "estimation", seed)

    def held_out_batch(self, most_rows: int) -> Batch | None:
        """The same rows and masks for every step and every seed."""
        rows = min(most_rows, len(self.spans.held_out))
        return self._batch(self.spans.held_out, 0, rows, "held out") if rows else None

    def _batch(self, spans: np.ndarray, position: int, rows: int, *key: int | str) -> Batch:
        chosen = spans[shuffled(position + np.arange(rows), len(spans), "order", *key)]
        random = generator("rows", *key, position)
        if self.objective == "pairs":
            text = make_pairs(self.store, chosen, self.length, self.vocabulary, random)
            swapped = text.swapped.astype(np.int64)
        else:
            text = make_passages(self.store, chosen, self.length, self.vocabulary, self.objective == "masked")
            swapped = np.full(rows, NO_LABEL)
        if self.objective == "causal":
            has_next = np.arange(1, self.length + 1) < text.lengths[:, None]
            labels = np.where(has_next, np.roll(text.tokens, -1, axis=1), NO_LABEL)
            return Batch(text.tokens, text.segments, text.lengths, labels, swapped)
        maskable = ~self.vocabulary.is_special[text.tokens]
        is_target = choose_targets(text.word_starts, maskable, self.mask_rate, random)
        tokens = corrupt(text.tokens, is_target, self.vocabulary, random)
        return Batch(tokens, text.segments, text.lengths, np.where(is_target, text.tokens, NO_LABEL), swapped)

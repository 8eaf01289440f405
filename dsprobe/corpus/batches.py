"""Batches as pure functions of the corpus, a seed and a step."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from transformers import PreTrainedTokenizerBase

from dsprobe.corpus.masks import choose_targets, corrupt
from dsprobe.corpus.pairs import make_pairs
from dsprobe.corpus.shuffle import shuffled
from dsprobe.corpus.spans import Spans, ensure_spans
from dsprobe.corpus.store import TOKENIZER, TokenStore
from dsprobe.corpus.tokenizer import Vocabulary, load_tokenizer
from dsprobe.recipe import Recipe
from dsprobe.seeds import generator

NO_LABEL = -100


@dataclass(frozen=True)
class Batch:
    """Padded rows. `labels` holds the token to predict and `swapped` the sentence order, or `NO_LABEL`."""

    tokens: np.ndarray
    segments: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray
    swapped: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(*(getattr(self, field.name)[rows] for field in fields(self)))

    def split(self, rows: int) -> list["Batch"]:
        return [self[start : start + rows] for start in range(0, len(self), rows)]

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

    @classmethod
    def open(cls, folder: Path, recipe: Recipe) -> Self:
        store = TokenStore.open(folder)
        tokenizer = load_tokenizer(str(folder / TOKENIZER))
        length = recipe.training.length
        spans = ensure_spans(store, length, recipe.corpus.held_out, len(tokenizer))
        return cls(store, tokenizer, Vocabulary.of(tokenizer), spans, length, recipe.training.mask_rate)

    def training_batch(self, seed: int, step: int, rows: int) -> Batch:
        """The batch of update number `step`, counted from 1. An epoch visits every span once."""
        return self._batch(self.spans.training, (step - 1) * rows, rows, "training", seed)

    def background_batch(self, seed: int, background: int, rows: int) -> Batch:
        return self._batch(self.spans.training, background * rows, rows, "background", seed)

    def held_out_batch(self, most_rows: int) -> Batch | None:
        """The same rows and masks for every step and every seed."""
        rows = min(most_rows, len(self.spans.held_out))
        return self._batch(self.spans.held_out, 0, rows, "held out") if rows else None

    def _batch(self, spans: np.ndarray, position: int, rows: int, *key: int | str) -> Batch:
        chosen = spans[shuffled(position + np.arange(rows), len(spans), "order", *key)]
        random = generator("rows", *key, position)
        pairs = make_pairs(self.store, chosen, self.length, self.vocabulary, random)
        maskable = ~self.vocabulary.is_special[pairs.tokens]
        is_target = choose_targets(pairs.word_starts, maskable, self.mask_rate, random)
        return Batch(
            tokens=corrupt(pairs.tokens, is_target, self.vocabulary, random),
            segments=pairs.segments,
            labels=np.where(is_target, pairs.tokens, NO_LABEL),
            lengths=pairs.lengths,
            swapped=pairs.swapped.astype(np.int64),
        )

"""Batches as pure functions of the corpus, the objective, a seed and a number."""

from dataclasses import dataclass

import numpy as np

from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.shuffle import shuffled
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.seeds import generator


@dataclass(frozen=True)
class BatchSampler:
    """Training, backgrounds and estimation each go through the training spans in an order of their own."""

    corpus: Corpus
    objective: Objective

    def training_batch(self, seed: int, step: int, rows: int) -> Batch:
        """The batch of update number `step`, counted from 1. An epoch visits every span once."""
        return self._batch(self.corpus.spans.training, (step - 1) * rows, rows, "training", seed)

    def background_batch(self, seed: int, background: int, rows: int) -> Batch:
        return self._batch(self.corpus.spans.training, background * rows, rows, "background", seed)

    def estimation_batch(self, seed: int, number: int, rows: int) -> Batch:
        return self._batch(self.corpus.spans.training, number * rows, rows, "estimation", seed)

    def held_out_batch(self, most_rows: int) -> Batch | None:
        """The same rows and masks for every step and every seed. None if nothing is held out."""
        spans = self.corpus.spans.held_out
        rows = min(most_rows, len(spans))
        return self._batch(spans, 0, rows, "held out") if rows else None

    def _batch(self, spans: np.ndarray, position: int, rows: int, *key: int | str) -> Batch:
        """From `position` on, in the endless order of `spans` that `key` names."""
        chosen = spans[shuffled(position + np.arange(rows), len(spans), "order", *key)]
        return self.objective.text_batch(self.corpus, chosen, generator("rows", *key, position))

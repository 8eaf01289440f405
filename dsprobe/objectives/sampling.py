"""Batches as pure functions of the corpus, the objective, a seed and a number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.shuffle import shuffled
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.seeds import generator


@dataclass(frozen=True)
class UndrawnText:
    batch: Batch
    training_spans: Sequence[int] = ()  # the numbers of those that it is made of, in order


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

    def trajectory_batch(
        self, seed: int, background: int, update: int, rows: int, avoided: Sequence[int] = ()
    ) -> Batch:
        """Each background has its own order for later updates, which passes over the `avoided` spans."""
        spans, key = self.corpus.spans.training, ("trajectory", seed, background)
        chosen = shuffled((update - 1) * rows + np.arange(rows), len(spans) - len(avoided), "order", *key)
        for span in avoided:
            chosen = chosen + (chosen >= span)
        return self.objective.text_batch(self.corpus, spans[chosen], generator("rows", *key, update))

    def estimation_batch(self, seed: int, number: int, rows: int) -> Batch:
        return self._batch(self.corpus.spans.training, number * rows, rows, "estimation", seed)

    def held_out_batch(self, most_rows: int) -> Batch | None:
        """The same rows and masks for every step and every seed. None if nothing is held out."""
        spans = self.corpus.spans.held_out
        rows = min(most_rows, len(spans))
        return self._batch(spans, 0, rows, "held out") if rows else None

    def undrawn_text(
        self, seed: int, rows: int, background_rows: int, estimation_rows: int
    ) -> UndrawnText | None:
        """Text that is in none of the first `background_rows` and `estimation_rows`. None if there is none.

        It is held out, where some is. Otherwise it is what the estimation would have come to last.
        """
        if held_out := self.held_out_batch(rows):
            return UndrawnText(held_out)
        count = len(self.corpus.spans.training)
        in_backgrounds = shuffled(np.arange(min(background_rows, count)), count, "order", "background", seed)
        from_the_end = np.arange(count - 1, max(estimation_rows, count - background_rows - rows) - 1, -1)
        candidates = (
            shuffled(from_the_end, count, "order", "estimation", seed) if len(from_the_end) else from_the_end
        )
        chosen = candidates[~np.isin(candidates, in_backgrounds)][:rows]
        if not len(chosen):
            return None
        spans, random = self.corpus.spans.training[chosen], generator("undrawn", seed)
        return UndrawnText(self.objective.text_batch(self.corpus, spans, random), sorted(chosen.tolist()))

    def _batch(self, spans: np.ndarray, position: int, rows: int, *key: int | str) -> Batch:
        """From `position` on, in the endless order of `spans` that `key` names."""
        chosen = spans[shuffled(position + np.arange(rows), len(spans), "order", *key)]
        return self.objective.text_batch(self.corpus, chosen, generator("rows", *key, position))

"""Rows of tokens with what a model should predict of them."""

from dataclasses import dataclass

import numpy as np

from dsprobe.model.rows import Rows

NO_LABEL = -100


@dataclass(frozen=True)
class Batch(Rows):
    labels: np.ndarray  # (rows, width): the token to predict from each position, or NO_LABEL
    swapped: np.ndarray  # (rows,): 1 if a pair's segments changed places, 0 if not, or NO_LABEL

    @property
    def target_count(self) -> int:
        return int((self.labels != NO_LABEL).sum())


def without_order(rows: Rows, labels: np.ndarray) -> Batch:
    return Batch(rows.tokens, rows.segments, rows.lengths, labels, swapped=np.full(len(rows), NO_LABEL))

"""Rows of token ids, as a model reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Token ids, padded on the right."""

    tokens: np.ndarray  # (rows, width)
    segments: np.ndarray  # (rows, width): 0, or 1 in a pair's second part
    lengths: np.ndarray  # (rows,), without the padding

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def split(self, rows: int) -> list[Self]:
        return [self[start : start + rows] for start in range(0, len(self), rows)]

    @property
    def is_token(self) -> np.ndarray:
        """(rows, width), false on the padding."""
        return np.arange(self.tokens.shape[1]) < self.lengths[:, None]


def plain_rows(rows: Sequence[Sequence[int]], pad: int) -> Rows:
    """Rows of one segment each."""
    tokens = padded(rows, pad)
    return Rows(tokens, np.zeros_like(tokens), np.array([len(row) for row in rows]))


def padded(rows: Sequence[Sequence[int] | np.ndarray], filler: int = 0) -> np.ndarray:
    block = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for line, row in zip(block, rows, strict=True):
        line[: len(row)] = row
    return block

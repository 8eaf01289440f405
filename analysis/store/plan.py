"""What follows from an experiment's plan: which trials each part holds, and how large their batches are."""

import itertools
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Protocol, TypeVar

# Bounds the work that a stop can lose. Stored parts are checked against it, so it is part of the format.
_MOST_TRIALS_IN_A_PART = 40


class _HasBackground(Protocol):
    @property
    def background(self) -> int: ...


_Trial = TypeVar("_Trial", bound=_HasBackground)


def split_into_parts(trials: Iterable[_Trial]) -> list[list[_Trial]]:
    """The trials of each file of observations. Those of one part share a background."""
    parts = []
    background = attrgetter("background")
    for _, grouped in itertools.groupby(sorted(trials, key=background), key=background):
        of_background = list(grouped)
        for first in range(0, len(of_background), _MOST_TRIALS_IN_A_PART):
            parts.append(of_background[first : first + _MOST_TRIALS_IN_A_PART])
    return parts


def batch_rows(batch_size: int, most_premises: int, premise_counts: Collection[int]) -> tuple[int, int]:
    """The fewest and the most rows in a trial's batch, given how many premises each trial has.

    The background always leaves room for `most_premises`, so only a full trial has `batch_size` rows.
    """
    background = batch_size - most_premises
    return background + min(premise_counts), background + max(premise_counts)


def describe_range(fewest: int, most: int) -> str:
    return str(most) if fewest == most else f"{fewest} to {most}"

"""How long the work will take, from a rehearsal of each of its parts."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.trial import TrialRunner
from dsprobe.objectives.batches import Batch
from dsprobe.runtime.devices import uses_gpu


def forecast(
    runner: TrialRunner,
    sample: Batch,
    work: Mapping[int, Sequence[Sequence[EncodedTrial]]],
    gradient_rows: int,
) -> timedelta:
    """`work` is each step's parts, and `gradient_rows` how many rows of text will be learnt from in all."""
    parts = [part for of_step in work.values() for part in of_step]
    trials = [encoded for part in parts for encoded in part]
    typical = sorted(trials, key=lambda encoded: len(encoded.scoring.prompts))[len(trials) // 2]
    background = runner.background(0, sample, nominal_premises=1)

    def update() -> None:
        with runner.updated(background, next(iter(typical.premises.values()))):
            pass

    update()  # The first is slow: it allocates.
    updates = len(parts) + sum(len(encoded.premises) for encoded in trials)
    prompts = sum((len(encoded.premises) + 2) * len(encoded.scoring.prompts) for encoded in trials)
    seconds = (
        _timed(update) * updates
        + _timed(lambda: runner.score(typical)) * prompts / len(typical.scoring.prompts)
        + _timed(lambda: runner.background(0, sample, nominal_premises=1)) * gradient_rows / len(sample)
    )
    return timedelta(seconds=round(seconds))


def _timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    if uses_gpu():
        torch.cuda.synchronize()
    return time.perf_counter() - started

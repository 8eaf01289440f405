"""How long the work will take, from a rehearsal of each of its parts."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from dsprobe.intervene.encoding import Script
from dsprobe.intervene.trial import Probe
from dsprobe.objectives.batches import Batch
from dsprobe.runtime.devices import uses_gpu


def forecast(
    probe: Probe, sample: Batch, work: Mapping[int, Sequence[Sequence[Script]]], gradient_rows: int
) -> timedelta:
    """`work` is each step's parts, and `gradient_rows` how many rows of text will be learnt from in all."""
    parts = [part for of_step in work.values() for part in of_step]
    scripts = [script for part in parts for script in part]
    typical = sorted(scripts, key=lambda script: len(script.questions.prompts))[len(scripts) // 2]
    background = probe.background(0, sample, nominal_premises=1)

    def update() -> None:
        with probe.updated(background, next(iter(typical.premises.values()))):
            pass

    update()  # The first is slow: it allocates.
    updates = len(parts) + sum(len(script.premises) for script in scripts)
    prompts = sum((len(script.premises) + 2) * len(script.questions.prompts) for script in scripts)
    seconds = (
        _timed(update) * updates
        + _timed(lambda: probe.score(typical)) * prompts / len(typical.questions.prompts)
        + _timed(lambda: probe.background(0, sample, nominal_premises=1)) * gradient_rows / len(sample)
    )
    return timedelta(seconds=round(seconds))


def _timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    if uses_gpu():
        torch.cuda.synchronize()
    return time.perf_counter() - started

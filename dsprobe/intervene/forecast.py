"""How long the work will take, from a rehearsal of each of its parts."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from dsprobe.checkpoints.series import CheckpointSeries
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.estimator import StateEstimator
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.trial import TrialRunner
from dsprobe.objectives.gradients import rows_at_once
from dsprobe.runtime.devices import uses_gpu


def forecast(
    runner: TrialRunner,
    experiment: Experiment,
    series: CheckpointSeries,
    estimator: StateEstimator,
    work: Mapping[int, Mapping[int, Sequence[EncodedTrial]]],
) -> timedelta:
    """`work` holds the trials that are left, by step and then by part."""
    parts = [part for of_step in work.values() for part in of_step.values()]
    trials = [trial for part in parts for trial in part]
    typical = sorted(trials, key=lambda trial: len(trial.scoring.prompts))[len(trials) // 2]
    sample = experiment.background_rows(series.sampler, 0)[: rows_at_once(runner.model)]
    background = runner.background(0, sample, nominal_targets=1)

    def update() -> None:
        with runner.updated(background, next(iter(typical.premises.values()))):
            pass

    update()  # The first is slow: it allocates.
    seconds_an_update = _timed(update) + _timed(runner.loss_on_other_text)
    seconds_a_prompt = _timed(lambda: runner.score(typical)) / len(typical.scoring.prompts)
    seconds_a_row = _timed(lambda: runner.background(0, sample, nominal_targets=1)) / len(sample)

    # A part has one sham. A trial is scored before any update, after the sham, and after each arm
    # and each of its parts.
    updates = len(parts) + sum(len(trial.premises) for trial in trials)
    scorings = 1 + len(runner.parts)
    prompts = sum((2 + scorings * len(trial.premises)) * len(trial.scoring.prompts) for trial in trials)
    rows = sum(_background_rows(experiment, of_step.values()) for of_step in work.values())
    rows += estimator.rows_of_text(list(work))
    return timedelta(
        seconds=round(seconds_an_update * updates + seconds_a_prompt * prompts + seconds_a_row * rows)
    )


def _background_rows(experiment: Experiment, parts: Iterable[Sequence[EncodedTrial]]) -> int:
    """How many rows of text a checkpoint with these parts takes gradients of."""
    backgrounds = {part[0].trial.background for part in parts}
    return len(backgrounds) * (experiment.batch_size - experiment.settings.premises)


def _timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    if uses_gpu():
        torch.cuda.synchronize()
    return time.perf_counter() - started

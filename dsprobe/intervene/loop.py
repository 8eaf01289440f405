"""Every trial at every checkpoint, skipping what is already on disk."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from analysis.store.experiment import ProbedCheckpoint
from analysis.store.parts import write_part
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.plan import batch_rows, describe_range
from dsprobe.checkpoints.series import CheckpointSeries
from dsprobe.checkpoints.training_state import TrainingState
from dsprobe.engine.config import probing_config
from dsprobe.engine.update import Engine, start_engine
from dsprobe.intervene.encoding import EncodedTrial, TrialEncoder
from dsprobe.intervene.estimator import StateEstimator
from dsprobe.intervene.experiment import Experiment, collateral_text
from dsprobe.intervene.forecast import Seconds, Work, describe_forecast, forecast, update_count
from dsprobe.intervene.observations import trial_rows
from dsprobe.intervene.trajectory import Trajectories
from dsprobe.intervene.trial import TrialRunner
from dsprobe.intervene.unfinished import UnfinishedTrials
from dsprobe.objectives.sampling import UndrawnText
from dsprobe.runtime.console import Advance, progress, say
from dsprobe.runtime.devices import keeping_freed_memory
from dsprobe.runtime.errors import UserError
from dsprobe.runtime.ranks import Ranks, lone_rank

# The trials of some parts, by the part's number.
Parts = dict[int, list[EncodedTrial]]
_WritePart = Callable[[int, Iterable[dict[str, Any]]], None]


@dataclass(frozen=True)
class _Shared:
    """What is the same at every checkpoint."""

    experiment: Experiment
    series: CheckpointSeries
    estimator: StateEstimator
    nominal_targets: int
    other_text: UndrawnText | None

    @classmethod
    def of(
        cls, experiment: Experiment, series: CheckpointSeries, encoder: TrialEncoder, advance: Advance
    ) -> Self:
        estimator, settings = StateEstimator(experiment, series, advance), experiment.settings
        backgrounds = max(trial.background for trial in experiment.trials) + 1
        drawn = backgrounds * (experiment.batch_size - settings.premises), estimator.most_rows_drawn()
        other_text = collateral_text(experiment.design, settings, series.sampler, *drawn)
        return cls(experiment, series, estimator, encoder.nominal_targets(), other_text)

    @contextmanager
    def engine_at(self, step: int) -> Iterator[tuple[Engine, TrainingState]]:
        """An engine with the checkpoint's model, and the state that was saved with it or else a fresh one."""
        loaded = self.series.load(step)
        saved = loaded.optimizer(step)
        training = self.series.recipe.training.model_copy(update=saved.settings)
        config = probing_config(training, self.experiment.settings.learning_rate[0])
        with start_engine(loaded.model, config, saved.decays) as engine:
            held = [saved.state]
            del loaded, saved  # So that the caller can free the state.
            yield engine, held.pop()

    def runner(self, engine: Engine, state: TrainingState) -> TrialRunner:
        settings, other_text = self.experiment.settings, self.other_text.batch if self.other_text else None
        return TrialRunner(
            engine, self.series.sampler.objective, state, settings.seed, settings.parts, other_text
        )

    def seconds(self, runner: TrialRunner, work: Work) -> Seconds:
        return forecast(runner, self.experiment, self.series, self.estimator, work)


def probe_checkpoints(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    """Ranks divide the parts. Each has its own engine, since a shared one would mix gradients."""
    experiment, series = Experiment.read(paths), CheckpointSeries.of(run, paths)
    steps = _chosen_steps(experiment, series)
    every_part = itertools.product(steps, range(len(experiment.parts)))
    # Listed by one rank, before any other has written a part.
    missing = ranks.from_first("parts", lambda: [key for key in every_part if not paths.part(*key).is_file()])
    if missing:
        _announce(experiment, [series.checkpoints[step] for step in steps])
    own = _share_of_rank(missing, ranks)
    if not own:
        return

    encoder = experiment.encoder(series.sampler, series.recipe)
    encoded = experiment.encoded_parts(encoder)
    work: dict[int, Parts] = defaultdict(dict)
    for step, number in own:
        work[step][number] = encoded[number]

    torch.set_float32_matmul_precision("highest")  # TF32's rounding is of the order of the effect.
    trials = sum(len(encoded[number]) for _, number in own)
    at_one_rate = trials if experiment.settings.updates == 1 else update_count(experiment, work)
    total = at_one_rate * len(experiment.settings.learning_rate)
    with lone_rank(), progress("Intervening", total) as advance:
        shared = _Shared.of(experiment, series, encoder, advance)
        for step in work:
            _probe_checkpoint(paths, shared, step, work, advance)
            gc.collect()  # An engine's tensors sit in reference cycles.


def rehearse(paths: ExperimentPaths) -> Seconds:
    """How long all of an experiment would take here. It writes nothing."""
    experiment, series = Experiment.read(paths), CheckpointSeries.of(paths.run, paths)
    encoder = experiment.encoder(series.sampler, series.recipe)
    parts = dict(enumerate(experiment.encoded_parts(encoder)))
    work = dict.fromkeys(_chosen_steps(experiment, series), parts)
    if not work:
        raise UserError(f"The checkpoints of {paths.run.root} have gone. Restore one, to time the work with.")
    shared = _Shared.of(experiment, series, encoder, advance=lambda *_: None)
    with keeping_freed_memory(), lone_rank(), shared.engine_at(max(work)) as (engine, state):
        return shared.seconds(shared.runner(engine, state), work)


def _chosen_steps(experiment: Experiment, series: CheckpointSeries) -> list[int]:
    chosen = experiment.settings.checkpoints
    return [step for step in series.checkpoints if not chosen or step in chosen]


def _share_of_rank(parts: Sequence[tuple[int, int]], ranks: Ranks) -> Sequence[tuple[int, int]]:
    """An even share of (step, part), all neighbours, so that a rank loads few checkpoints."""
    first = math.ceil(len(parts) * ranks.rank / ranks.count)
    end = math.ceil(len(parts) * (ranks.rank + 1) / ranks.count)
    return parts[first:end]


def _probe_checkpoint(
    paths: ExperimentPaths, shared: _Shared, step: int, work: dict[int, Parts], advance: Advance
) -> None:
    """Write the parts of `work[step]`. The first step also says how long all of `work` will take."""
    experiment, series, checkpoint = shared.experiment, shared.series, shared.series.checkpoints[step]
    with shared.engine_at(step) as (engine, state):
        if step == min(work):
            say(describe_forecast(shared.seconds(shared.runner(engine, state), work)))
        if checkpoint.optimizer_state == "estimated":
            state = shared.estimator.estimate(step, engine.model, state)
        runner = shared.runner(engine, state)
        del state  # The runner has its own copy.

        def write(number: int, rows: Iterable[dict[str, Any]]) -> None:
            probed = {"model": checkpoint.name, "step": step, "optimizer_state": checkpoint.optimizer_state}
            write_part(paths, step, number, [probed | row for row in rows], checkpoint.sha256)

        if experiment.settings.updates == 1:
            _single_updates(runner, shared, work[step], write, lambda: advance(1, f"step {step:,}"))
        else:
            unfinished = UnfinishedTrials(paths.unfinished, checkpoint.sha256, step)
            text = series.sampler, shared.nominal_targets, shared.other_text
            _trajectories(Trajectories(runner, experiment, *text, unfinished, advance), work[step], write)


def _single_updates(
    runner: TrialRunner, shared: _Shared, parts: Parts, write: _WritePart, count_trial: Callable[[], None]
) -> None:
    background = None
    for number, trials in parts.items():
        if not background or background.number != trials[0].trial.background:
            text = shared.experiment.background_rows(shared.series.sampler, trials[0].trial.background)
            background = runner.background(trials[0].trial.background, text, shared.nominal_targets)
        rows: list[dict[str, Any]] = []
        for rate in shared.experiment.settings.learning_rate:
            runner.set_rate(rate)
            for trial, scores in zip(trials, runner.run(trials, background), strict=True):
                rows += (row | {"learning_rate": rate} for row in trial_rows(trial.asked, scores))
                count_trial()
        write(number, rows)


def _trajectories(trajectories: Trajectories, parts: Parts, write: _WritePart) -> None:
    """Each part is one trial."""
    to_come = [trial for (trial,) in parts.values()]
    for number in parts:
        encoded = to_come.pop(0)
        write(number, trajectories.observe(encoded, to_come))
        trajectories.unfinished.forget(encoded.trial.number)


def _announce(experiment: Experiment, checkpoints: Sequence[ProbedCheckpoint]) -> None:
    states = sorted({checkpoint.optimizer_state for checkpoint in checkpoints})
    rows = describe_range(*batch_rows(experiment.batch_size, experiment.settings.premises, experiment.trials))
    length = f" of {experiment.settings.updates:,} updates" if experiment.settings.updates > 1 else ""
    rates = len(experiment.settings.learning_rate)
    say(
        f"Probing {len(experiment.items):,} items in {len(experiment.trials):,} trials{length} at "
        f"{len(checkpoints)} checkpoint(s){f' and {rates} rates' if rates > 1 else ''}, in batches of "
        f"{rows}, with {' and '.join(states)} optimizer state."
    )

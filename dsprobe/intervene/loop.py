"""Every trial at every checkpoint, skipping what is already on disk."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from analysis.store.experiment import ProbedCheckpoint
from analysis.store.parts import write_part
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.plan import batch_rows, describe_range
from dsprobe.checkpoints.series import CheckpointSeries
from dsprobe.engine.config import probing_config
from dsprobe.engine.update import start_engine
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.estimator import StateEstimator
from dsprobe.intervene.experiment import Experiment, collateral_batch
from dsprobe.intervene.forecast import forecast
from dsprobe.intervene.observations import trial_rows
from dsprobe.intervene.trial import Background, TrialRunner
from dsprobe.objectives.batches import Batch
from dsprobe.runtime.console import Advance, progress, say
from dsprobe.runtime.ranks import Ranks, lone_rank

# The trials of some parts, by the part's number.
Parts = dict[int, list[EncodedTrial]]


@dataclass(frozen=True)
class _Shared:
    """What is the same at every checkpoint."""

    experiment: Experiment
    series: CheckpointSeries
    estimator: StateEstimator
    nominal_targets: int
    other_text: Batch | None


def probe_checkpoints(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    """Ranks divide the parts. Each has its own engine, since a shared one would mix gradients."""
    experiment, series = Experiment.read(paths), CheckpointSeries.of(run, paths)
    chosen = experiment.settings.checkpoints
    steps = [step for step in series.checkpoints if not chosen or step in chosen]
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
    with lone_rank(), progress("Intervening", sum(len(encoded[number]) for _, number in own)) as advance:
        estimator = StateEstimator(experiment, series, advance)
        backgrounds = max(trial.background for trial in experiment.trials) + 1
        drawn = (
            backgrounds * (experiment.batch_size - experiment.settings.premises),
            estimator.most_rows_drawn(),
        )
        other_text = collateral_batch(experiment.design, experiment.settings, series.sampler, *drawn)
        shared = _Shared(experiment, series, estimator, encoder.nominal_targets(), other_text)
        for step in work:
            _probe_checkpoint(paths, shared, step, work, advance)
            gc.collect()  # An engine's tensors sit in reference cycles.


def _share_of_rank(parts: Sequence[tuple[int, int]], ranks: Ranks) -> Sequence[tuple[int, int]]:
    """An even share of (step, part), all neighbours, so that a rank loads few checkpoints."""
    first = math.ceil(len(parts) * ranks.rank / ranks.count)
    end = math.ceil(len(parts) * (ranks.rank + 1) / ranks.count)
    return parts[first:end]


def _probe_checkpoint(
    paths: ExperimentPaths, shared: _Shared, step: int, work: dict[int, Parts], advance: Advance
) -> None:
    """Write the parts of `work[step]`. The first step also says how long all of `work` will take."""
    experiment, series, estimator = shared.experiment, shared.series, shared.estimator
    settings, objective = experiment.settings, series.sampler.objective
    checkpoint, loaded = series.checkpoints[step], series.load(step)
    saved = loaded.optimizer(step)
    training = series.recipe.training.model_copy(update=saved.settings)
    with start_engine(loaded.model, probing_config(training, settings.learning_rate), saved.decays) as engine:
        state = saved.state
        if step == min(work):
            rehearsal = TrialRunner(
                engine, objective, state, settings.seed, settings.parts, shared.other_text
            )
            say(f"This will take about {forecast(rehearsal, experiment, series, estimator, work)}.")
            del rehearsal
        if checkpoint.optimizer_state == "estimated":
            state = estimator.estimate(step, engine.model, state)
        runner = TrialRunner(engine, objective, state, settings.seed, settings.parts, shared.other_text)
        del state, saved, loaded  # The runner has its own copy.

        background = None
        for number, trials in work[step].items():
            if not background or background.number != trials[0].trial.background:
                rows = experiment.background_rows(series.sampler, trials[0].trial.background)
                background = runner.background(trials[0].trial.background, rows, shared.nominal_targets)
            observations = _observe(runner, checkpoint, trials, background, advance)
            write_part(paths, step, number, observations, checkpoint.sha256)


def _observe(
    runner: TrialRunner,
    checkpoint: ProbedCheckpoint,
    trials: list[EncodedTrial],
    background: Background,
    advance: Advance,
) -> list[dict[str, object]]:
    """The rows of one part."""
    step = checkpoint.step or 0
    probed = {"model": checkpoint.name, "step": step, "optimizer_state": checkpoint.optimizer_state}
    observations = []
    for trial, scores in zip(trials, runner.run(trials, background), strict=True):
        observations += [probed | row for row in trial_rows(trial, scores)]
        advance(1, f"step {step:,}")
    return observations


def _announce(experiment: Experiment, checkpoints: Sequence[ProbedCheckpoint]) -> None:
    states = sorted({checkpoint.optimizer_state for checkpoint in checkpoints})
    rows = describe_range(*batch_rows(experiment.batch_size, experiment.settings.premises, experiment.trials))
    say(
        f"Probing {len(experiment.items):,} items in {len(experiment.trials):,} trials at "
        f"{len(checkpoints)} checkpoint(s), in batches of {rows}, with "
        f"{' and '.join(states)} optimizer state."
    )

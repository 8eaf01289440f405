"""Every trial at every checkpoint, skipping what is already on disk."""

import gc
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from analysis.store.parts import write_part
from analysis.store.paths import ExperimentPaths, RunPaths
from dsprobe.checkpoints.estimation import estimate_state
from dsprobe.checkpoints.series import Subjects, find_subjects
from dsprobe.checkpoints.training_state import SavedOptimizer, initial_state
from dsprobe.engine.config import probing_config
from dsprobe.engine.update import Engine, start_engine
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.forecast import forecast
from dsprobe.intervene.observations import trial_rows
from dsprobe.intervene.trial import TrialRunner
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.gradients import rows_at_once
from dsprobe.runtime.console import Advance, progress, say
from dsprobe.runtime.ranks import Ranks, lone_rank


def probe_checkpoints(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    """Ranks divide the parts. Each has its own engine, since a shared one would mix gradients."""
    experiment = Experiment.read(paths)
    subjects = find_subjects(run, paths, experiment)
    parts = itertools.product(subjects.states, range(len(experiment.parts)))
    # Listed by one rank, before any other has written a part.
    missing = ranks.from_first("parts", lambda: [part for part in parts if not paths.part(*part).is_file()])
    if missing:
        say(
            f"Probing {len(experiment.items):,} items in {len(experiment.trials):,} trials at "
            f"{len(subjects.states)} checkpoint(s), in batches of {experiment.batch_size}, with "
            f"{' and '.join(sorted(set(subjects.states.values())))} optimizer state."
        )
    # Neighbouring parts, so that a rank loads few checkpoints.
    first, last = (-(-len(missing) * rank // ranks.count) for rank in (ranks.rank, ranks.rank + 1))
    to_do = {
        step: [n for _, n in own] for step, own in itertools.groupby(missing[first:last], lambda p: p[0])
    }
    if to_do:
        _Work(paths, experiment, subjects, to_do).do()


@dataclass(frozen=True)
class _Work:
    """One rank's parts, by step."""

    paths: ExperimentPaths
    experiment: Experiment
    subjects: Subjects
    to_do: dict[int, list[int]]

    @cached_property
    def scripts(self) -> list[list[EncodedTrial]]:
        sampler, experiment = self.subjects.sampler, self.experiment
        encoder = sampler.objective.cloze_encoder(sampler.corpus.tokenizer, experiment.facts.rules)
        return [
            [EncodedTrial.of(trial, experiment.items, sampler.objective, encoder) for trial in part]
            for part in experiment.parts
        ]

    def do(self) -> None:
        torch.set_float32_matmul_precision("highest")  # TF32's rounding is of the order of the effect.
        total = sum(len(self.scripts[part]) for parts in self.to_do.values() for part in parts)
        with lone_rank(), progress("Intervening", total) as advance:
            for step in self.to_do:
                self._probe_checkpoint(step, advance)
                gc.collect()  # An engine's tensors sit in reference cycles.

    def _probe_checkpoint(self, step: int, advance: Advance) -> None:
        subject, settings = self.subjects.open(step), self.experiment.settings
        saved = subject.saved or SavedOptimizer(replace(initial_state(subject.model), step=step), {})
        training = self.subjects.recipe.training.model_copy(update=saved.settings)
        probed = {"model": subject.name, "step": step, "optimizer_state": subject.optimizer_state}
        with start_engine(
            subject.model, probing_config(training, settings.learning_rate), saved.decays
        ) as engine:
            state = saved.state
            if step == next(iter(self.to_do)):
                self._announce_time(
                    TrialRunner(engine, self.subjects.sampler.objective, state, settings.seed), engine
                )
            if subject.optimizer_state == "estimated":
                state = estimate_state(
                    engine.model,
                    self.subjects.sampler.objective,
                    state,
                    self._estimation_batches(advance),
                    training.clipping,
                )
            probe = TrialRunner(engine, self.subjects.sampler.objective, state, settings.seed)
            del state, saved, subject.saved  # The probe has its own copy.

            for number, parts in itertools.groupby(self.to_do[step], self._background_of):
                background = probe.background(number, self._background_rows(number), settings.premises)
                for part in parts:
                    rows, scripts = [], self.scripts[part]
                    for script, scores in zip(scripts, probe.run(scripts, background), strict=True):
                        rows += [probed | row for row in trial_rows(script, scores)]
                        advance(1, f"step {step:,}")
                    write_part(self.paths.part(step, part), rows, subject.sha256)

    def _background_of(self, part: int) -> int:
        return self.scripts[part][0].trial.background

    def _background_rows(self, number: int) -> Batch:
        return self.experiment.background_rows(self.subjects.sampler, number)

    def _estimation_batches(self, advance: Advance) -> Iterator[Batch]:
        settings = self.experiment.settings
        for number in range(settings.estimation_batches):
            advance(0, f"estimating Adam's state, batch {number + 1} of {settings.estimation_batches}")
            yield self.subjects.sampler.estimation_batch(settings.seed, number, self.experiment.batch_size)

    def _announce_time(self, probe: TrialRunner, engine: Engine) -> None:
        rows, estimated = self._background_rows(0), self.experiment.settings.estimation_batches
        gradient_rows = sum(
            len(rows) * len(set(map(self._background_of, parts)))
            + self.experiment.batch_size * estimated * (self.subjects.states[step] == "estimated")
            for step, parts in self.to_do.items()
        )
        work = {step: [self.scripts[part] for part in parts] for step, parts in self.to_do.items()}
        sample = rows[: rows_at_once(engine.model)]
        say(f"This will take about {forecast(probe, sample, work, gradient_rows)}.")

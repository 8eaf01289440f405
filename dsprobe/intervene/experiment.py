"""An experiment: items, trials and settings, fixed on disk before its first observation."""

import itertools
from dataclasses import asdict, dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from analysis.store.experiment import ExperimentRecord, NamedModels, PlannedTrial
from analysis.store.hashes import file_sha256
from analysis.store.paths import ExperimentPaths
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.items import Item, read_items, write_items
from dsprobe.facts.selection import select_items
from dsprobe.intervene.plan import Trial, plan_trials
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runs.changes import differences
from dsprobe.runs.manifest import package_versions
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import FactSettings, Recipe, TrialSettings
from dsprobe.settings.stored import as_stored, from_stored

# Bounds the work that a stop can lose.
_MOST_TRIALS_IN_A_PART = 40
_MOST_REMARKS = 10


@dataclass(frozen=True)
class Experiment:
    facts: FactSettings
    settings: TrialSettings
    batch_size: int
    items: list[Item]
    trials: list[Trial]
    tally: list[tuple[str, int]]
    source_sha256: str | None
    released: NamedModels | None = None  # what it probes, if not the run's own checkpoints

    @classmethod
    def design(cls, recipe: Recipe, encoder: ClozeEncoder) -> Self:
        if recipe.trials.premises >= recipe.trial_batch_size:
            raise UserError(
                f"{recipe.trials.premises} premises leave no background in a batch of "
                f"{recipe.trial_batch_size}. Lower trials.premises or raise trials.batch_size."
            )
        selection = select_items(recipe.facts, encoder, recipe.trials.transfer)
        trials = plan_trials(selection.items, recipe.trials, recipe.facts.rules)
        for remark in selection.tally.remarks[:_MOST_REMARKS]:
            say(remark)
        if (more := len(selection.tally.remarks) - _MOST_REMARKS) > 0:
            say(f"`dsprobe facts {recipe.facts.source}` lists {more:,} more.")
        say(f"Facts: {selection.tally}.")
        return cls(
            recipe.facts,
            recipe.trials,
            recipe.trial_batch_size,
            selection.items,
            trials,
            selection.tally.steps,
            _source_sha256(recipe.facts),
        )

    @classmethod
    def read(cls, paths: ExperimentPaths) -> Self:
        record = ExperimentRecord.read(paths.record)
        record.require_items(paths)
        return cls(
            from_stored(FactSettings, record.facts, paths.record),
            from_stored(TrialSettings, record.trials, paths.record),
            record.batch_size,
            read_items(paths.items),
            [Trial(**trial.model_dump()) for trial in record.plan],
            record.tally,
            record.source_sha256,
            record.released,
        )

    def write(self, paths: ExperimentPaths) -> None:
        if not paths.started_steps():  # Otherwise the items are the same.
            paths.record.unlink(missing_ok=True)
            paths.cooccurrence_record.unlink(missing_ok=True)
        write_items(paths.items, self.items)
        ExperimentRecord(
            facts=as_stored(self.facts),
            trials=as_stored(self.settings),
            batch_size=self.batch_size,
            tally=self.tally,
            source_sha256=self.source_sha256,
            items_sha256=file_sha256(paths.items),
            packages=package_versions(),
            parts=len(self.parts),
            released=self.released,
            plan=[PlannedTrial(**asdict(trial)) for trial in self.trials],
        ).write(paths.record)

    def background_rows(self, sampler: BatchSampler, number: int) -> Batch:
        return sampler.background_batch(self.settings.seed, number, self.batch_size - self.settings.premises)

    @cached_property
    def parts(self) -> list[list[Trial]]:
        """The trials of each observations file. They share a background."""
        parts = []
        background = attrgetter("background")
        for _, grouped in itertools.groupby(sorted(self.trials, key=background), key=background):
            trials = list(grouped)
            parts += [
                trials[i : i + _MOST_TRIALS_IN_A_PART] for i in range(0, len(trials), _MOST_TRIALS_IN_A_PART)
            ]
        return parts


def design_unless_stored(
    paths: ExperimentPaths, recipe: Recipe, encoder: ClozeEncoder, is_released: bool = False
) -> Experiment | None:
    """The experiment to write, or None if the stored one stands. One with observations cannot change."""
    if not paths.record.is_file():
        if paths.started_steps():
            raise UserError(f"{paths.record} is missing. Restore it from a copy, or start anew with --name.")
        return Experiment.design(recipe, encoder)
    stored = Experiment.read(paths)
    if stored.released and not is_released:
        raise UserError(f"{paths.root} probes other models than this run's. Choose another --run.")
    changed = differences(_defining(stored.facts, stored.settings), _defining(recipe.facts, recipe.trials))
    is_same_file = _source_sha256(recipe.facts) in (stored.source_sha256, None)
    is_same = not changed and is_same_file and stored.facts.source == recipe.facts.source
    if not paths.started_steps() and (is_released or not is_same):  # Other models may read other facts.
        return Experiment.design(recipe, encoder)
    if (
        not (changed or is_same)
        and select_items(recipe.facts, encoder, recipe.trials.transfer).items != stored.items
    ):
        changed = [f"{recipe.facts.source} gives other items"]
    require_unchanged(paths, changed)
    return None


def require_unchanged(paths: ExperimentPaths, changed: list[str]) -> None:
    if changed:
        raise UserError(
            f"The experiment {paths.root} was started with other settings: {'; '.join(changed)}. "
            "Put them back, or start another with `dsprobe intervene --name NAME`."
        )


def _source_sha256(facts: FactSettings) -> str | None:
    path = Path(facts.source).expanduser()
    return file_sha256(path) if path.is_file() else None


def _defining(facts: FactSettings, trials: TrialSettings) -> dict[str, Any]:
    return {"facts": facts.model_dump(exclude={"source"}), "trials": trials.model_dump()}

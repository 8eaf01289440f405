"""An experiment: items, trials and settings, fixed on disk before its first observation."""

import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

from analysis.store.experiment import Estimator, ExperimentRecord, NamedModels, PlannedTrial
from analysis.store.hashes import file_sha256
from analysis.store.paths import ExperimentPaths
from analysis.store.plan import split_into_parts
from dsprobe.facts.items import Item, read_items, write_items
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.plan import Trial
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runs.manifest import package_versions
from dsprobe.settings.recipe import FactSettings, TrialSettings
from dsprobe.settings.stored import as_stored, from_stored


@dataclass(frozen=True)
class Experiment:
    facts: FactSettings
    settings: TrialSettings
    batch_size: int
    estimator: Estimator
    items: list[Item]
    trials: list[Trial]
    tally: list[tuple[str, int]]  # each filter of the facts, and how many it left
    source_sha256: str | None  # of the facts, if they are a file
    named_models: NamedModels | None  # None if it probes the run's own checkpoints

    @classmethod
    def find(cls, paths: ExperimentPaths) -> Self | None:
        return cls.read(paths) if paths.record.is_file() else None

    @classmethod
    def read(cls, paths: ExperimentPaths) -> Self:
        record = ExperimentRecord.read(paths.record)
        record.require_items(paths)
        return cls(
            facts=from_stored(FactSettings, record.facts, paths.record),
            settings=from_stored(TrialSettings, record.trials, paths.record),
            batch_size=record.batch_size,
            estimator=record.estimator,
            items=read_items(paths.items),
            trials=[Trial(**trial.model_dump()) for trial in record.plan],
            tally=record.tally,
            source_sha256=record.source_sha256,
            named_models=record.released,
        )

    def write(self, paths: ExperimentPaths) -> None:
        if not paths.started_steps():  # Once there are observations, the items stay as they are.
            paths.record.unlink(missing_ok=True)
            paths.cooccurrence_record.unlink(missing_ok=True)
            shutil.rmtree(paths.receipts, ignore_errors=True)
            write_items(paths.items, self.items)
        ExperimentRecord(
            facts=as_stored(self.facts),
            trials=as_stored(self.settings),
            batch_size=self.batch_size,
            estimator=self.estimator,
            tally=self.tally,
            source_sha256=self.source_sha256,
            items_sha256=file_sha256(paths.items),
            packages=package_versions(),
            parts=len(self.parts),
            released=self.named_models,
            plan=[PlannedTrial(**asdict(trial)) for trial in self.trials],
        ).write(paths.record)

    def background_rows(self, sampler: BatchSampler, number: int) -> Batch:
        return sampler.background_batch(self.settings.seed, number, self.batch_size - self.settings.premises)

    def encoded_parts(self, sampler: BatchSampler) -> list[list[EncodedTrial]]:
        objective = sampler.objective
        encoder = objective.cloze_encoder(sampler.corpus.tokenizer, self.facts.rules)
        return [
            [EncodedTrial.of(trial, self.items, objective, encoder) for trial in part] for part in self.parts
        ]

    @cached_property
    def parts(self) -> list[list[Trial]]:
        """The trials of each file of observations. Those of one part share a background."""
        return split_into_parts(self.trials)

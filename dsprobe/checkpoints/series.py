"""What an experiment probes. A run's own checkpoints and named models are one kind of list."""

from dataclasses import dataclass
from typing import Self

from analysis.errors import UserError
from analysis.store.experiment import ExperimentRecord, ProbedCheckpoint, probed_checkpoints
from analysis.store.paths import ExperimentPaths, RunPaths
from dsprobe.checkpoints.named import LoadedCheckpoint, NamedModel
from dsprobe.corpus.corpus import Corpus
from dsprobe.objectives.catalogue import OBJECTIVES
from dsprobe.objectives.pairs import PAIRS
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runs.manifest import stored_recipe
from dsprobe.settings.recipe import Recipe
from dsprobe.settings.stored import from_stored


@dataclass(frozen=True)
class CheckpointSeries:
    checkpoints: dict[int, ProbedCheckpoint]  # by step, in order
    recipe: Recipe  # for the rows of text, and for Adam where a checkpoint does not say
    sampler: BatchSampler  # the text, as these models learn it

    @classmethod
    def of(cls, run: RunPaths, experiment: ExperimentPaths) -> Self:
        record = ExperimentRecord.read(experiment.record)
        if record.released:
            recipe = from_stored(Recipe, record.released.recipe, experiment.record)
            sampler = BatchSampler(
                Corpus.open(experiment.tokens, recipe), OBJECTIVES[record.released.objective]
            )
        else:
            recipe = stored_recipe(run)
            sampler = BatchSampler(Corpus.open(run.tokens, recipe), PAIRS)
        return cls(probed_checkpoints(run, record), recipe, sampler)

    def load(self, step: int) -> LoadedCheckpoint:
        listed = self.checkpoints[step]
        loaded = NamedModel(listed.place).load(step, with_optimizer=listed.optimizer_state == "saved")
        if listed.sha256 != loaded.files_sha256 and listed.sha256 != loaded.tensors_sha256():
            raise UserError(f"{listed.name} has changed since this experiment began. Start anew with --name.")
        return loaded

"""What an experiment probes: a run's own checkpoints, or a series of released models."""

from dataclasses import dataclass
from typing import Any, Protocol

from analysis.store.checkpoint import read_checkpoint_record
from analysis.store.experiment import NamedModels
from analysis.store.paths import ExperimentPaths, RunPaths
from dsprobe.checkpoints.inspection import describe, saved_optimizer
from dsprobe.checkpoints.named import NamedModel
from dsprobe.checkpoints.own import load_checkpoint
from dsprobe.checkpoints.training_state import SavedOptimizer
from dsprobe.corpus.corpus import Corpus
from dsprobe.intervene.experiment import Experiment
from dsprobe.model.bert import new_bert
from dsprobe.objectives.catalogue import OBJECTIVES
from dsprobe.objectives.pairs import PAIRS
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runs.manifest import stored_recipe
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import Recipe
from dsprobe.settings.stored import from_stored


@dataclass
class Subject:
    name: str
    sha256: str
    model: Any
    optimizer_state: str
    saved: SavedOptimizer | None


class Subjects(Protocol):
    recipe: Recipe
    sampler: BatchSampler
    states: dict[int, str]  # the optimizer state that each step is probed with

    def open(self, step: int) -> Subject: ...


def find_subjects(run: RunPaths, paths: ExperimentPaths, experiment: Experiment) -> Subjects:
    return _Series(paths, experiment.released) if experiment.released else _Checkpoints(run, experiment)


class _Checkpoints:
    def __init__(self, run: RunPaths, experiment: Experiment) -> None:
        self._run, self.recipe = run, stored_recipe(run)
        self.sampler = BatchSampler(Corpus.open(run.tokens, self.recipe), PAIRS)
        self.states: dict[int, str] = dict.fromkeys(
            run.saved_steps(), experiment.settings.optimizer_state or "saved"
        )

    def open(self, step: int) -> Subject:
        size, seed = self.recipe.model, self.recipe.seed
        state = load_checkpoint(self._run.checkpoint(step), step)
        model = new_bert(size, self.sampler.corpus.tokenizer, seed)
        model.load_state_dict(state.weights, strict=False)  # Tied weights come once.
        saved = SavedOptimizer(state, {}) if self.states[step] == "saved" else None
        name = f"bert-{size.layers}x{size.hidden_size}-seed{seed}"
        return Subject(
            name,
            read_checkpoint_record(self._run.checkpoint(step)).state_sha256,
            model,
            self.states[step],
            saved,
        )


class _Series:
    def __init__(self, paths: ExperimentPaths, released: NamedModels) -> None:
        self._entries = {entry.step or 0: entry for entry in released.models}
        self.recipe = from_stored(Recipe, released.recipe, paths.record)
        self.sampler = BatchSampler(Corpus.open(paths.tokens, self.recipe), OBJECTIVES[released.objective])
        self.states = {step: entry.optimizer_state for step, entry in self._entries.items()}

    def open(self, step: int) -> Subject:
        entry = self._entries[step]
        named = NamedModel(entry.place)
        model = named.open()
        saved = saved_optimizer(named, model, step, self.recipe)
        if describe(named, model, step, saved, self.recipe).sha256 != entry.sha256:
            raise UserError(f"{entry.name} has changed since this experiment began. Start anew with --name.")
        return Subject(entry.name, entry.sha256, model, entry.optimizer_state, saved)

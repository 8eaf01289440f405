"""Models that are given with --model: checked, put in order, and listed for their experiment."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from transformers import PreTrainedTokenizerBase

from analysis.errors import UserError
from analysis.store.experiment import ProbedCheckpoint
from dsprobe.checkpoints.named import NamedModel
from dsprobe.checkpoints.training_state import SavedOptimizer
from dsprobe.model.pretrained import longest_input
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.console import progress, say
from dsprobe.settings.recipe import MODELS_TOKENIZER, Recipe

_ALONE = "Probe each by itself, under its own --name."


@dataclass(frozen=True)
class InspectedModels:
    checkpoints: list[ProbedCheckpoint]  # in the order of their steps
    objective: Objective
    tokenizer: PreTrainedTokenizerBase


def inspect_models(names: Sequence[str], recipe: Recipe) -> InspectedModels:
    """Opens every model once, so that a bad one is found before any work."""
    models = [NamedModel(name) for name in dict.fromkeys(names)]
    objective, tokenizer = models[0].objective(), _tokenizer(models[0], recipe)
    checkpoints = []
    with progress("Checking the models", len(models)) as advance:
        for named in models:
            if named.objective() != objective or _tokenizer(named, recipe).vocab != tokenizer.vocab:
                raise UserError(f"{named.name} and {names[0]} differ in kind or vocabulary. {_ALONE}")
            checkpoints.append(_inspect(named, tokenizer, recipe))
            advance(1, named.name)
    ordered = _in_order(checkpoints)
    _warn_of_duplicates(ordered)
    return InspectedModels(ordered, objective, tokenizer)


def _inspect(named: NamedModel, tokenizer: PreTrainedTokenizerBase, recipe: Recipe) -> ProbedCheckpoint:
    step, wanted_state = named.step(), recipe.trials.optimizer_state
    loaded = named.load(step or 0, with_optimizer=wanted_state in (None, "saved"))
    _require_room(named, loaded.model, tokenizer, recipe)
    if loaded.saved:
        _require_no_other_adam(named, loaded.saved, recipe)
    elif wanted_state == "saved":
        raise UserError(f"{named.name} has no saved optimizer state. Leave out trials.optimizer_state=saved.")
    return ProbedCheckpoint(
        name=named.name,
        place=str(named.folder.resolve()) if named.folder else named.name,
        step=step,
        optimizer_state="saved" if loaded.saved else wanted_state or "estimated",
        weights_sha256=loaded.weights_sha256,
        sha256=loaded.tensors_sha256(),
    )


def _tokenizer(named: NamedModel, recipe: Recipe) -> PreTrainedTokenizerBase:
    name = named.home if recipe.model.tokenizer == MODELS_TOKENIZER else recipe.model.tokenizer
    return named.objective().open_tokenizer(name)


def _require_room(named: NamedModel, model: Any, tokenizer: PreTrainedTokenizerBase, recipe: Recipe) -> None:
    embeddings, longest = model.get_input_embeddings().num_embeddings, longest_input(model)
    if len(tokenizer) > embeddings:
        raise UserError(
            f"The tokenizer has {len(tokenizer):,} tokens and {named.name} only {embeddings:,}. "
            "Give its own with --set model.tokenizer=FOLDER."
        )
    if recipe.training.length > longest:
        raise UserError(f"{named.name} reads at most {longest} tokens. Use --set training.length={longest}.")


def _require_no_other_adam(named: NamedModel, saved: SavedOptimizer, recipe: Recipe) -> None:
    """The saved state's own settings are used, so one that the user changed would be ignored."""
    for name in [*saved.settings, "weight_decay"]:
        if getattr(recipe.training, name) != getattr(Recipe().training, name):
            raise UserError(f"training.{name} comes with the saved state of {named.name}. Leave it out.")


def _in_order(checkpoints: list[ProbedCheckpoint]) -> list[ProbedCheckpoint]:
    without_step = [each for each in checkpoints if each.step is None]
    if without_step and len(checkpoints) > 1:
        raise UserError(
            f"Several models are a series, and {without_step[0].name} does not say its step. "
            f"Name its folder or revision like step-1000. Or: {_ALONE}"
        )
    ordered = sorted(checkpoints, key=lambda each: each.step or 0)
    for earlier, later in pairwise(ordered):
        if earlier.step == later.step:
            raise UserError(f"{earlier.name} and {later.name} are both step {later.step:,}. {_ALONE}")
    return ordered


def _warn_of_duplicates(checkpoints: list[ProbedCheckpoint]) -> None:
    first_with: dict[str, ProbedCheckpoint] = {}
    for checkpoint in checkpoints:
        first = first_with.setdefault(checkpoint.weights_sha256, checkpoint)
        if first is not checkpoint:
            say(f"Warning: {checkpoint.name} has weights identical to those of {first.name}.")

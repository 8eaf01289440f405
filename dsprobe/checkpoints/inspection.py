"""A series of models that were trained elsewhere: checked, put in order, and recorded."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from transformers import PreTrainedTokenizerBase

from analysis.store.experiment import NamedModels, ProbedCheckpoint
from analysis.store.hashes import json_sha256
from dsprobe.checkpoints.named import NamedModel
from dsprobe.checkpoints.training_state import SavedOptimizer, tensors_sha256
from dsprobe.model.pretrained import longest_input
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.console import progress, say
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import MODELS_TOKENIZER, Recipe
from dsprobe.settings.stored import as_stored

_ALONE = "Probe each by itself, under its own --name."


def inspect_series(names: Sequence[str], recipe: Recipe) -> tuple[NamedModels, PreTrainedTokenizerBase]:
    """Opens every model once, so that a bad one is found before any work."""
    models = [NamedModel(name) for name in dict.fromkeys(names)]
    objective = models[0].objective()
    tokenizer = _tokenizer(models[0], objective, recipe)
    entries = []
    with progress("Checking the models", len(models)) as advance:
        for named in models:
            if (
                named.objective() != objective
                or _tokenizer(named, objective, recipe).vocab != tokenizer.vocab
            ):
                raise UserError(f"{named.name} and {names[0]} differ in kind or vocabulary. {_ALONE}")
            model, step = named.open(), named.step()
            _require_room(named, model, tokenizer, recipe)
            entries.append(describe(named, model, step, saved_optimizer(named, model, step, recipe), recipe))
            advance(1, named.name)
    about: dict[str, Any] = {
        "recipe": as_stored(recipe),
        "sources": [],
        "objective": objective.name,
        "vocabulary_sha256": json_sha256(tokenizer.vocab),
    }
    return NamedModels(models=_in_order(entries), **about), tokenizer


def saved_optimizer(named: NamedModel, model: Any, step: int | None, recipe: Recipe) -> SavedOptimizer | None:
    wanted = recipe.trials.optimizer_state
    saved = named.saved_optimizer(model, step or 0) if wanted in (None, "saved") else None
    if wanted == "saved" and not saved:
        raise UserError(f"{named.name} has no saved optimizer state. Leave out trials.optimizer_state=saved.")
    for name in [*saved.settings, "weight_decay"] if saved else ():
        if getattr(recipe.training, name) != getattr(Recipe().training, name):
            raise UserError(f"training.{name} comes with the saved state of {named.name}. Leave it out.")
    return saved


def describe(
    named: NamedModel, model: Any, step: int | None, saved: SavedOptimizer | None, recipe: Recipe
) -> ProbedCheckpoint:
    weights = tensors_sha256(dict(model.named_parameters()))
    return ProbedCheckpoint(
        name=named.name,
        place=str(named.folder.resolve()) if named.folder else named.name,
        step=step,
        optimizer_state="saved" if saved else recipe.trials.optimizer_state or "estimated",
        weights_sha256=weights,
        sha256="+".join([weights, *map(tensors_sha256, saved.state.moments.values() if saved else ())]),
    )


def _tokenizer(named: NamedModel, objective: Objective, recipe: Recipe) -> PreTrainedTokenizerBase:
    name = named.home if recipe.model.tokenizer == MODELS_TOKENIZER else recipe.model.tokenizer
    return objective.open_tokenizer(name)


def _require_room(named: NamedModel, model: Any, tokenizer: PreTrainedTokenizerBase, recipe: Recipe) -> None:
    if len(tokenizer) > (words := model.get_input_embeddings().num_embeddings):
        raise UserError(
            f"The tokenizer has {len(tokenizer):,} tokens and {named.name} only {words:,}. "
            "Give its own with --set model.tokenizer=FOLDER."
        )
    if recipe.training.length > (longest := longest_input(model)):
        raise UserError(f"{named.name} reads at most {longest} tokens. Use --set training.length={longest}.")


def _in_order(entries: list[ProbedCheckpoint]) -> list[ProbedCheckpoint]:
    for entry in entries if len(entries) > 1 else ():
        if entry.step is None:
            raise UserError(
                f"Several models are a series, and {entry.name} does not say its step. "
                f"Name its folder or revision like step-1000. Or: {_ALONE}"
            )
    entries = sorted(entries, key=lambda entry: entry.step or 0)
    for earlier, later in pairwise(entries):
        if earlier.step == later.step:
            raise UserError(f"{earlier.name} and {later.name} are both step {later.step:,}. {_ALONE}")
    first_with: dict[str, ProbedCheckpoint] = {}
    for entry in entries:
        if (first := first_with.setdefault(entry.weights_sha256, entry)) is not entry:
            say(f"Warning: {entry.name} has weights identical to those of {first.name}.")
    return entries

"""A recipe's model and objective as they really run, so that a stored recipe says all of that itself."""

from collections.abc import Mapping
from typing import Any

from dsprobe.corpus.tokenizer import open_tokenizer
from dsprobe.model.architectures import default_config, dropout_keys, size_keys, with_own_keys
from dsprobe.model.pretrained import open_config
from dsprobe.objectives.catalogue import OBJECTIVES, objective_of_model
from dsprobe.objectives.masked import MASKED
from dsprobe.objectives.pairs import PAIRS
from dsprobe.runtime.errors import UserError
from dsprobe.settings.overrides import override
from dsprobe.settings.recipe import BERT, CORPUS_TOKENIZER, Recipe

INIT_FIX = "Set model.init_from to a hub name, or to a folder that transformers saved."

_OF_A_RELEASED_MODEL = ["architecture", "layers", "hidden_size", "heads", "intermediate_size", "positions"]


def with_model_settled(recipe: Recipe, changes: Mapping[str, Any], stored: Recipe | None) -> Recipe:
    """`changes` are the settings that the command itself gave, and `stored` those of a run that goes on."""
    name = recipe.model.init_from
    if not name:
        return _with_objective(_with_configured_sizes(recipe), _objectives_of(recipe))
    if stored and stored.model.init_from == name:  # The model may be gone by now.
        decided = {f"model.{key}": getattr(stored.model, key) for key in [*_OF_A_RELEASED_MODEL, "tokenizer"]}
        objectives = [stored.training.objective or PAIRS.name, *OBJECTIVES]
    else:
        decided, objectives = _of_released_model(name, recipe, changes)
    for key, value in decided.items():
        if key in changes and (given := getattr(recipe.model, key.removeprefix("model."))) != value:
            raise _conflict(key, given, name, value)
    return _with_objective(override(recipe, decided, name), objectives)


def _with_configured_sizes(recipe: Recipe) -> Recipe:
    default = default_config(recipe.model.architecture)
    given = with_own_keys(default, recipe.model.config)
    sizes = {f"model.{size}": given[key] for size, key in size_keys(default).items() if given.get(key)}
    return override(recipe, sizes, "model.config")


def _objectives_of(recipe: Recipe) -> list[str]:
    """Those that the architecture can have, with its default first."""
    model, kind = recipe.model, type(default_config(recipe.model.architecture))
    possible = [
        objective.name
        for objective in OBJECTIVES.values()
        if kind in objective.model_class._model_mapping and (objective != PAIRS or model.architecture == BERT)
    ]
    if not possible:
        raise UserError(
            f"model.architecture is {model.architecture}, which has no language-model head. "
            "Choose a masked or a causal one, such as roberta or llama."
        )
    return possible


def _with_objective(recipe: Recipe, possible: list[str]) -> Recipe:
    chosen, model = recipe.training.objective or possible[0], recipe.model
    if chosen not in possible:
        raise UserError(
            f"training.objective is {chosen}, which {model.init_from or f'a {model.architecture} model'} "
            f"cannot have. Use --set training.objective={possible[0]}."
        )
    # Pairs go unnamed, as in the first release's runs.
    return override(recipe, {"training.objective": None if chosen == PAIRS.name else chosen}, "")


def _of_released_model(
    name: str, recipe: Recipe, changes: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The settings that it decides, and the objectives that it can go on with."""
    config = open_config(name, INIT_FIX)
    default_config(config.model_type)  # Refuses one that is made of several models.
    for key, value in with_own_keys(config, recipe.model.config).items():
        if key not in dropout_keys(config) and value != getattr(config, key):
            raise _conflict(f"model.config.{key}", value, name, getattr(config, key))
    sizes = {f"model.{size}": getattr(config, key) for size, key in size_keys(config).items()}
    decided = {"model.architecture": config.model_type} | {key: size for key, size in sizes.items() if size}
    has_own_choice = "model.tokenizer" in changes and _may_stand_in(recipe.model.tokenizer, name)
    decided["model.tokenizer"] = recipe.model.tokenizer if has_own_choice else name

    objective = objective_of_model(name, config)
    is_masked_bert = objective == MASKED and config.model_type == BERT
    return decided, [PAIRS.name, MASKED.name] if is_masked_bert else [objective.name]


def _may_stand_in(tokenizer: str, name: str) -> bool:
    """If it has the model's own vocabulary, or the model was saved without one."""
    if tokenizer == CORPUS_TOKENIZER:
        return False
    given = open_tokenizer(tokenizer)
    try:
        return open_tokenizer(name).vocab == given.vocab
    except UserError:
        return True


def _conflict(key: str, given: Any, name: str, its_own: Any) -> UserError:
    has = "its own" if its_own == name else its_own
    return UserError(f"{key} is {given}, but model.init_from is {name}, which has {has}. Leave {key} out.")

"""Changing a recipe's settings by their dotted names."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from dsprobe.runtime.errors import UserError, suggest
from dsprobe.settings.dotted import flatten, set_dotted
from dsprobe.settings.recipe import Recipe


def require_settings(changes: Mapping[str, Any], origin: str) -> None:
    sections = Recipe().model_dump()
    known = flatten(sections)
    for key, value in changes.items():
        if key in sections and key not in known:
            if value:  # An empty section changes nothing.
                raise UserError(f"{origin}: {key} is a section. Set its keys: {', '.join(sections[key])}.")
        elif key not in known:
            raise UserError(f"{origin}: there is no setting {key}. {_suggest_setting(key, known)}")


def override(recipe: Recipe, changes: Mapping[str, Any], origin: str) -> Recipe:
    require_settings(changes, origin)
    settings = recipe.model_dump()
    for key, value in changes.items():
        if not isinstance(settings.get(key), dict):
            set_dotted(settings, key, copy.deepcopy(value))
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"{origin}: {describe_invalid(error)}") from None


def _suggest_setting(key: str, known: Iterable[str]) -> str:
    same_name = [setting for setting in known if setting.endswith("." + key.rsplit(".", 1)[-1])]
    return f"Did you mean {' or '.join(same_name)}?" if same_name else suggest(key, known)


def describe_invalid(error: ValidationError) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    return f"{key} cannot be {problem['input']!r}. {reason}." if key else f"{reason}."

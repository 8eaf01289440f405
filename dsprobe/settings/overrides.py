"""Changing a recipe's settings by their dotted names."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from dsprobe.runtime.errors import UserError, suggest
from dsprobe.settings.dotted import flatten, set_dotted
from dsprobe.settings.recipe import Recipe


def require_settings(changes: Mapping[str, Any], origin: str) -> None:
    """Refuse a dotted name that is no setting. `origin`, such as a file's name, opens the message."""
    sections = Recipe().model_dump()
    known = flatten(sections)
    for key, value in changes.items():
        if key in sections and key not in known:
            if value:  # An empty section changes nothing.
                raise UserError(f"{origin}: {key} is a section. Set its keys: {', '.join(sections[key])}.")
        elif key not in known and not key.startswith("model.config."):  # Its architecture knows those.
            raise UserError(f"{origin}: there is no setting {key}. {_suggest_setting(key, known)}")


def override(recipe: Recipe, changes: Mapping[str, Any], origin: str) -> Recipe:
    """A checked copy of `recipe` with `changes`, such as {"training.steps": 10}, which came from `origin`."""
    require_settings(changes, origin)
    settings = recipe.model_dump()
    for key, value in changes.items():
        is_empty_section = isinstance(settings.get(key), dict)
        if not is_empty_section:
            set_dotted(settings, key, copy.deepcopy(value))
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        raise UserError(f"{origin}: {describe_invalid(error)}") from None


def _suggest_setting(key: str, known: Iterable[str]) -> str:
    """Offer the same name in another section, or else the nearest spelling."""
    name = key.split(".")[-1]
    same_name = [setting for setting in known if setting.endswith(f".{name}")]
    return f"Did you mean {' or '.join(same_name)}?" if same_name else suggest(key, known)


def describe_invalid(error: ValidationError) -> str:
    """pydantic's first complaint, as a sentence that names the setting and its value."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    return f"{key} cannot be {problem['input']!r}. {reason}." if key else f"{reason}."

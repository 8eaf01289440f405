"""Recipes from YAML, with dotted overrides."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from dsprobe.inputs.text import read_text
from dsprobe.runtime.errors import UserError, suggest
from dsprobe.settings.dotted import flatten
from dsprobe.settings.overrides import override
from dsprobe.settings.recipe import Recipe

DEFAULT_RECIPE = "demo"
MOST_VALUES, DEEPEST_NESTING = 100_000, 20

_BUILT_IN = {path.stem: path for path in (Path(__file__).parent / "recipes").glob("*.yaml")}


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for pydantic to convert, so that `1e-4` is a number and `no` stays a word."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value in ("", "~", "null")
        return None if is_null else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_recipe(name: str) -> Recipe:
    """A built-in recipe by name, or a YAML file, which may say that it `extends` a built-in one."""
    path = _BUILT_IN.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"The recipe {name} is neither a file nor built in. {suggest(name, _BUILT_IN)}")
    written = _parse(read_text(path), str(path))
    if not isinstance(written, dict):
        raise UserError(f"{path} holds no settings. A recipe has sections, such as `training:`.")
    parent = written.pop("extends", None)
    if parent is not None and str(parent) not in _BUILT_IN:
        raise UserError(f"{path} extends {parent}, which is not built in. {suggest(str(parent), _BUILT_IN)}")
    return override(load_recipe(parent) if parent else Recipe(), flatten(written), str(path))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The `KEY=VALUE` strings of --set as {dotted name: value}, with each value read as YAML.

    A template is taken as typed, since YAML would read its braces as a mapping.
    """
    changes = {}
    for assignment in assignments:
        match = re.fullmatch(r"\s*([^=\s]+)\s*=(.+)", assignment)
        if not match:
            raise UserError(f"--set {assignment} is not KEY=VALUE. Write, say, --set training.steps=1000.")
        key, value = match[1], match[2].strip()
        is_bare_template = key.endswith("_template") and not re.fullmatch(r"""null|~|".*"|'.*'""", value)
        changes[key] = value if is_bare_template else _parse(value, f"--set {assignment}")
    return flatten(changes)


def _parse(text: str, origin: str) -> Any:
    try:
        _require_within_limits(text, origin)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark and "\n" in text else ""
        raise UserError(f"{origin}{line} is not valid YAML: {error.problem}. {_fix(text)}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}.") from None


def _fix(invalid_yaml: str) -> str:
    """A tab or a no-break space looks like a space, and YAML may only stumble some lines later."""
    for number, line in enumerate(invalid_yaml.splitlines(), start=1):
        if re.search(r"^ *[\t\xa0]|:[\t\xa0]", line):
            return f"Line {number} has a tab or a no-break space. Write plain spaces."
    return "Mend it there."


def _require_within_limits(text: str, origin: str) -> None:
    """Count the values before any is built, since a few aliases of aliases can stand for billions."""
    values_of_anchor: dict[str | None, float] = {}
    open_collections: list[tuple[str | None, float]] = []  # each one's anchor, and the count before it
    values = 0.0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            values_of_anchor[anchor] = values - values_before
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            values_of_anchor[event.anchor] = math.inf  # Until it ends, an alias of it is a cycle.
        values += values_of_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > MOST_VALUES or len(open_collections) > DEEPEST_NESTING:
            raise UserError(
                f"{origin} has over {MOST_VALUES:,} values, aliases included, or over {DEEPEST_NESTING} "
                "levels. A recipe has two levels; name a corpus's folder in place of its files."
            )

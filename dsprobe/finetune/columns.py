"""Making sure that no column of a question table is passed over in silence."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsprobe.inputs.cells import Row, near_miss
from dsprobe.runtime.console import say

_ROW_NAMES = ("id", "ind")  # So short that any other such name would pass for a misspelling.
_PANDAS_INDEX = re.compile(r"|unnamed:_\d+|__?index_level_\d+__?")


@dataclass(frozen=True)
class Layout:
    """The columns that a kind of table may have."""

    read: tuple[str, ...]
    unread: tuple[str, ...] = ()  # those that a published set is known to have besides


def check_columns(source: str, rows: Sequence[Row], layout_of: Callable[[Row], Layout]) -> None:
    """Refuse a column that seems meant for one that is read, and name any other that is not read."""
    first_with_columns = {tuple(row.cells): row for row in reversed(rows)}  # JSON's rows may differ.
    unread: dict[str, None] = {}
    for row in first_with_columns.values():
        layout = layout_of(row)
        for column in row.cells:
            if column in layout.read or column in layout.unread or _PANDAS_INDEX.fullmatch(column):
                continue
            absent = [name for name in layout.read if name not in row.cells and name not in _ROW_NAMES]
            meant = _meant_for(column, absent)
            if meant:
                raise row.fault(f"there is a column {column} but no {meant}. Rename it, or take it out.")
            unread[column] = None
    if unread:
        say(f"{source}: these columns are not read: {', '.join(unread):.200}.")


def _meant_for(column: str, absent: list[str]) -> str | None:
    """The absent column that this one misspells or rewords. One such as question_id is only about it."""
    for name in absent:
        if column in (f"{name}_text", re.sub(r"^(choice|ending)(?=\d)", "option", name)):
            return name
        if re.fullmatch(rf"{name}(_\w+|id)", column):
            return None
    miss = near_miss((column,), tuple(absent))
    return miss[1] if miss else None

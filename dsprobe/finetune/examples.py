"""What every task's data becomes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from analysis.store.hashes import json_sha256
from dsprobe.inputs.tables import Row

_NO_LABEL = ("", "-1")


@dataclass(frozen=True)
class Example:
    """The model reads each of its `pairs`, and picks one of the `options`."""

    id: str
    cluster: str  # such as its video; empty if it stands alone
    context: str
    lead: str
    endings: tuple[str, ...]
    options: int  # one for each ending, or false and true for a single one
    answers: tuple[int, ...]  # the right options; empty if unlabelled

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """A phrase to judge comes before its context, and an ending to choose after it."""
        if len(self.endings) == 1:
            return [(self.endings[0], self.context)]
        return [(self.context, f"{self.lead} {ending}".strip()) for ending in self.endings]

    def without_context(self) -> "Example":
        return replace(self, context="", lead="")


@dataclass(frozen=True)
class ExampleSet:
    name: str
    source: str
    examples: Sequence[Example]

    @cached_property
    def sha256(self) -> str:
        return json_sha256([list(vars(example).values()) for example in self.examples])


def read_answers(row: Row, column: str) -> tuple[int, ...]:
    """A number or a list of them. Blank and -1 mean that the label is withheld."""
    value = row.cells.get(column)
    if isinstance(value, list):
        words = [row.as_text(each, column) for each in value]
    else:
        words = row.text(column).strip("[]").replace(",", " ").replace(";", " ").split()
    words = [word.removesuffix(".0") for word in words]
    if " ".join(words) in _NO_LABEL:
        return ()
    if not all(word.removeprefix("-").isdecimal() for word in words):
        raise row.fault(f"{column} is {value!r:.40}. Give the right answer's number, counted from 0.")
    if len(set(words)) < len(words) or re.fullmatch(r"\d+,0", str(value).strip()):
        raise row.fault(
            f"{column} is {value!r:.40}, one-hot or with a decimal comma. Give the answer's number."
        )
    return tuple(sorted(map(int, words)))


def check_answers(rows: Sequence[Row], examples: Sequence[Example]) -> None:
    """All rows have labels or none has, since an accuracy over some of them would pass for the whole."""
    is_labelled = any(example.answers for example in examples)
    has_zero = any(0 in example.answers for example in examples)
    for row, example in zip(rows, examples, strict=True):
        if is_labelled and not example.answers:
            raise row.fault("it has no label, though other rows do. Label it or take it out.")
        if len(example.answers) == example.options == 2:
            raise row.fault("both choices are right, or the label is one-hot. Give the answer's number.")
        for answer in example.answers:
            if answer == example.options and not has_zero:
                raise row.fault(
                    f"the label is {answer} and none is 0, so they are counted from 1. Subtract 1."
                )
            if not 0 <= answer < example.options:
                raise row.fault(f"the label {answer} is out of range. It must be 0 to {example.options - 1}.")

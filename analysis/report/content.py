"""What a report is made of, and the phrases that its parts share."""

import math
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

_FP32_ROUNDING = 1e-6  # of a log-probability


@dataclass(frozen=True)
class Finding:
    """A sentence that states a result, and the numbers behind it."""

    claim: str
    evidence: str
    is_main: bool = True  # The terminal shows only these.


@dataclass(frozen=True)
class ReportFigure:
    name: str  # of its PNG and PDF files
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Section:
    title: str
    design: str = ""  # the items, batch and rate that its results hold for
    findings: list[Finding] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    figures: list[ReportFigure] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def with_interval(row: pd.Series) -> str:
    """A row's `estimate`, `low` and `high` as "+0.0123 [+0.0101, +0.0146]".

    Rounds to the second significant digit of the interval's half-width, or of the estimate if there is none.
    """
    has_interval = not math.isnan(row["low"])
    scale = (row["high"] - row["low"]) / 2 if has_interval else abs(row["estimate"]) / 10
    digits = min(max(1 - math.floor(math.log10(scale)), 1), 8) if scale > 0 else 1
    estimate, low, high = (
        f"{row[key]:+.{digits}f}".replace("-", "\N{MINUS SIGN}") for key in ("estimate", "low", "high")
    )
    return f"{estimate} [{low}, {high}]" if has_interval else f"{estimate} [no interval]"


def excludes_zero(row: pd.Series) -> bool:
    return row["low"] > 0 or row["high"] < 0


def by_sign(row: pd.Series, above: str, below: str, question: str) -> str:
    """The claim `above` or `below` if the row's interval is on that side of 0, or the open `question`."""
    if abs(row["estimate"]) > _FP32_ROUNDING and excludes_zero(row):
        return above if row["low"] > 0 else below
    return f"These results do not show whether {question}."


def counted(number: int, noun: str) -> str:
    """Such as "1 class" and "1,200 classes"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def arrow(contrast: str) -> str:
    """A contrast as it is printed: "super>sub" with an arrow."""
    return contrast.replace(">", " \N{RIGHTWARDS ARROW} ", 1)


def describe_steps(steps: list[int]) -> str:
    return f"step {steps[0]:,}" if len(steps) == 1 else f"steps {steps[0]:,} to {steps[-1]:,}"


def file_name(source: str) -> str:
    """A path without its folders, since a report gets passed on. A hub id stays whole."""
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1
    return source.rstrip("/").rsplit("/", 1)[-1] if is_path else source

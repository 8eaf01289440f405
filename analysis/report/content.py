"""What a report is made of, and the phrases that its parts share."""

import math
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

_FP32_ROUNDING = 1e-6  # of a log-probability


@dataclass(frozen=True)
class Finding:
    claim: str
    evidence: str
    is_main: bool = True  # The terminal shows only these.


@dataclass(frozen=True)
class ReportFigure:
    name: str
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
    design: str = ""
    findings: list[Finding] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    figures: list[ReportFigure] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def with_interval(row: pd.Series) -> str:
    """To the second significant digit of the interval's half-width, or of the estimate if there is none."""
    has_interval = not math.isnan(row["low"])
    scale = (row["high"] - row["low"]) / 2 if has_interval else abs(row["estimate"]) / 10
    digits = min(max(1 - math.floor(math.log10(scale)), 1), 8) if scale > 0 else 1
    estimate, low, high = (
        f"{row[key]:+.{digits}f}".replace("-", "\N{MINUS SIGN}") for key in ("estimate", "low", "high")
    )
    return f"{estimate} [{low}, {high}]" if has_interval else f"{estimate} [no interval]"


def by_sign(row: pd.Series, above: str, below: str, question: str) -> str:
    """A claim that says no more than the interval allows."""
    if abs(row["estimate"]) > _FP32_ROUNDING and (row["low"] > 0 or row["high"] < 0):
        return above if row["low"] > 0 else below
    return f"These results do not show whether {question}."


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def arrow(contrast: str) -> str:
    return contrast.replace(">", " \N{RIGHTWARDS ARROW} ")


def describe_steps(steps: list[int]) -> str:
    return f"step {steps[0]:,}" if len(steps) == 1 else f"steps {steps[0]:,} to {steps[-1]:,}"


def file_name(source: str) -> str:
    """A report gets passed on, so it does not show where its author keeps things. A hub id stays whole."""
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1
    return source.rstrip("/").rsplit("/", 1)[-1] if is_path else source

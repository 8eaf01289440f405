"""Does the instrument find transfer where there is some, and only there?"""

import pandas as pd

from analysis.report.content import Finding, ReportFigure, Section, with_interval
from analysis.report.drawing import BLUE, ORANGE, add_footnote, grid, plot_band, zero_line
from analysis.report.findings import describe_design
from analysis.report.results import ExperimentResults, pick
from analysis.stats.measures import TRANSFER

WORLDS = ("inheriting", "random")
LARGEST_SHARE = 0.2  # of the inheriting world's transfer, that the random world may show

_MEASURED = (TRANSFER, "correct", "net_pmi")


def calibration_section(inheriting: ExperimentResults, random: ExperimentResults) -> Section:
    found, spurious = (results.curve(*_MEASURED).iloc[-1] for results in (inheriting, random))
    share = abs(spurious["estimate"] / found["estimate"]) if found["estimate"] else float("inf")
    checks = [
        ("Where members inherit, transfer is found", found["low"] > 0, _in_nats(found, inheriting.at_last)),
        *(
            ("It grows over pre-training", change["low"] > 0, _in_nats(change, "late minus early"))
            for _, change in pick(inheriting.trends, *_MEASURED).iterrows()
        ),
        (
            "Where they do not, it is under a fifth of that",
            share < LARGEST_SHARE,
            f"{_in_nats(spurious, random.at_last)} That is {share:.0%} of the other world's.",
        ),
    ]
    return Section(
        title="Calibration",
        design=describe_design(inheriting),
        findings=[
            Finding(f"{claim}: {'yes' if holds else 'NO'}.", evidence) for claim, holds, evidence in checks
        ],
        caveats=["This shows class-specific transfer, not the mechanism behind it."],
        figures=[_figure(inheriting, random)],
    )


def _in_nats(row: pd.Series, when: str) -> str:
    return f"Transfer, {when}, is {with_interval(row)} nats."


def _figure(inheriting: ExperimentResults, random: ExperimentResults) -> ReportFigure:
    figure, (left, right) = grid(rows=1, columns=2)
    right.sharey(left)
    for axes, results, color, title in (
        (left, inheriting, BLUE, "Members inherit their class's properties"),
        (right, random, ORANGE, "Members' properties are drawn at random"),
    ):
        plot_band(axes, results.trained_curve(*_MEASURED), {"color": color, "marker": "o"})
        zero_line(axes)
        axes.set_title(title)
    left.set_ylabel("transfer (nats)")
    add_footnote(figure, describe_design(inheriting))
    caption = (
        "How much more a new fact about a class reaches its members than outsiders, in two generated worlds."
    )
    return ReportFigure("calibration", "Transfer in the two worlds", caption, figure)

"""The findings on whether an effect, and its share of the whole, change over pre-training."""

from collections.abc import Iterator

import pandas as pd

from analysis.report.content import About, Finding, describe_steps, excludes_zero
from analysis.report.numbers import in_points, in_prose, size_in_prose
from analysis.report.results import ExperimentResults, pick
from analysis.stats.measures import SHARE
from analysis.stats.trends import Periods


def trend_finding(results: ExperimentResults, contrast: str) -> Finding | None:
    """None if the contrast has no trend, or none that is put into words."""
    target = results.main_target(contrast)
    found, of_share = (pick(results.trends, contrast, target, measure) for measure in ("net_pmi", SHARE))
    if found.empty or contrast not in results.presentation.trends:
        return None
    row, subject = found.iloc[0], results.presentation.trends[contrast]
    claim = {
        "improves": f"Over pre-training, {subject} improves.",
        "declines": f"Over pre-training, {subject} declines.",
        "flat": f"Over pre-training, {subject} stays flat, within ±{size_in_prose(row['margin'])}.",
        "inconclusive": f"Whether {subject} changes over pre-training is inconclusive.",
    }[row["verdict"]]
    evidence = (
        f"Late ({describe_steps(results.periods.late)}) minus early "
        f"({describe_steps(results.periods.early)}) is {in_prose(row)}.{_despite_its_sign(row)}"
    )
    for _, share in of_share.iterrows():
        claim += {
            "improves": " Its share of the whole grows.",
            "declines": " Its share of the whole shrinks.",
            "flat": " Its share of the whole stays flat.",
            "inconclusive": " Whether its share of the whole changes is inconclusive.",
        }[share["verdict"]]
        evidence += f" The share changes by {in_points(share)} percentage points.{_despite_its_sign(share)}"
    about = About(results.name, contrast, target, "net_pmi", "trend", row["verdict"])
    return Finding(claim, evidence + _trend_note(results), about)


def why_there_is_no_trend(results: ExperimentResults) -> Iterator[str]:
    """A caveat, if a series was meant to have one."""
    if results.repeated_model:
        early, late = results.repeated_model
        yield (
            f"There is no verdict on a trend. The models of steps {early:,} and {late:,} are the same, so it "
            "would be compared with itself."
        )
    elif results.trends.empty and len(results.schedule.planned) > 1:
        yield "There is no trend to test yet. It takes two checkpoints after step 0."


def _despite_its_sign(row: pd.Series) -> str:
    if not excludes_zero(row):
        return ""
    return {
        "flat": " That is not zero, but too small to count.",
        "inconclusive": " It does not survive Holm's correction.",
    }.get(row["verdict"], "")


def _trend_note(results: ExperimentResults) -> str:
    """A sentence, if the checkpoints that were compared are not those that the recipe meant."""
    planned, ranges = results.schedule.planned, results.schedule.ranges
    if results.periods != Periods.of(planned, ranges):
        return " This is provisional: the finished run will compare other checkpoints."
    steps_in_ranges = [[step for step in planned if first <= step <= last] for first, last in ranges]
    if not all(steps_in_ranges):
        return " The recipe's early or late range holds no checkpoint, so these are the first and last third."
    return ""

"""The results in words. Each sentence says no more than its interval allows."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis.intervals import FEWEST_CLASSES
from analysis.measures import DIRECT_CONTRAST, PRIMARY_CONTRAST
from analysis.results import ExperimentResults, RunResults, pick
from analysis.schema import MASK


@dataclass(frozen=True)
class Finding:
    claim: str
    evidence: str


def with_interval(row: pd.Series) -> str:
    """To the second significant digit of the interval's half-width, or of the estimate if there is none."""
    has_interval = not math.isnan(row["low"])
    scale = (row["high"] - row["low"]) / 2 if has_interval else abs(row["estimate"]) / 10
    digits = min(max(1 - math.floor(math.log10(scale)), 1), 8) if scale > 0 else 1
    estimate, low, high = (
        f"{row[key]:+.{digits}f}".replace("-", "\N{MINUS SIGN}") for key in ("estimate", "low", "high")
    )
    return f"{estimate} [{low}, {high}]" if has_interval else f"{estimate} [no interval]"


def _claim(row: pd.Series, above: str, below: str, subject: str) -> str:
    if row["low"] > 0:
        return above
    if row["high"] < 0:
        return below
    return f"This run does not show whether {subject}."


def experiment_findings(results: ExperimentResults) -> list[Finding]:
    """The main ones first."""
    if results.last_step == 0:
        evidence = "Adam has no moments yet, so an update there says nothing about pre-training."
        return [Finding("Only the untrained model has been probed.", evidence)]

    def last(contrast: str, target: str, measure: str) -> pd.Series:
        return results.curve(contrast, target, measure).iloc[-1]

    at = f"At step {results.last_step:,}"
    gap, direct = last(PRIMARY_CONTRAST, "gap", "net_pmi"), last(DIRECT_CONTRAST, "correct", "net_pmi")
    prior, rank = last(PRIMARY_CONTRAST, "gap", "prior_logp"), last(PRIMARY_CONTRAST, "gap", "net_mrr_change")
    raw_direct = last(DIRECT_CONTRAST, "correct", "pmi")
    correct, control = (last(PRIMARY_CONTRAST, target, "net_pmi") for target in ("correct", "control"))
    return [
        Finding(
            _claim(
                gap,
                "Teaching a fact about a class favours it over a control for the class's members.",
                "Teaching a fact about a class favours a control over it for the class's members.",
                "teaching a fact about a class favours it over a control for the class's members",
            ),
            f"{at} the super-to-sub gap in net PMI is {with_interval(gap)} nats: "
            f"{with_interval(correct)} for the correct object and {with_interval(control)} for the control. "
            "Learning the object alone, whatever the subject, would also give such a gap.",
        ),
        _trend(results),
        Finding(
            _claim(
                direct,
                "One update does teach the premise itself.",
                "One update lowers the premise itself, so read the other results with care.",
                "one update teaches even the premise itself, so a null result means little",
            ),
            f"{at} a super-statement's own net PMI is {with_interval(direct)} nats. Its raw PMI, "
            f"which includes what the update does without any premise, is {with_interval(raw_direct)}.",
        ),
        Finding(
            _claim(
                prior,
                "Before any intervention, the model prefers a member's true property to the control.",
                "Before any intervention, the model prefers the control to a member's true property.",
                "the model prefers a member's true property to the control before any intervention",
            ),
            f"{at} the sub-statement's gap in prior log-probability is {with_interval(prior)} nats. "
            "Controls are not matched for frequency, which is part of this gap.",
        ),
        Finding(
            _claim(
                rank,
                "In rank, the correct object gains on the control.",
                "In rank, the control gains on the correct object.",
                "the correct object gains on the control in rank",
            ),
            f"{at} the super-to-sub gap in net MRR change is {with_interval(rank)}.",
        ),
    ]


def _trend(results: ExperimentResults) -> Finding:
    primary = pick(results.trends, PRIMARY_CONTRAST, "gap", "net_pmi")
    if primary.empty:
        return Finding("There is no trend to test yet.", "It takes two checkpoints after step 0.")
    row = primary.iloc[0]
    margin = np.format_float_positional(row["margin"], precision=2, fractional=False, trim="-")
    claim = {
        "improves": "That gap grows over pre-training.",
        "declines": "That gap falls over pre-training.",
        "flat": "That gap stays flat over pre-training.",
        "inconclusive": "This run does not show whether that gap changes over pre-training.",
    }[row["verdict"]]
    return Finding(
        claim,
        f"Late ({describe_steps(results.periods.late)}) minus early "
        f"({describe_steps(results.periods.early)}) is {with_interval(row)} nats. "
        f"Flat would mean an interval within ±{margin}, "
        f"which is 5% of a premise's late effect on itself.{results.trend_note}",
    )


def describe_steps(steps: list[int]) -> str:
    return f"step {steps[0]:,}" if len(steps) == 1 else f"steps {steps[0]:,} to {steps[-1]:,}"


def caveats(results: ExperimentResults) -> list[str]:
    last = results.last
    classes, backgrounds = last["category"].nunique(), last["background"].nunique()
    notes = []
    if results.is_partial:
        notes.append(f"Only some of the trials at step {results.last_step:,} have been made.")
    if classes < FEWEST_CLASSES:
        notes.append(
            f"There are no intervals: they need {FEWEST_CLASSES} classes, and the items have {classes}."
        )
    elif results.estimates["low"].isna().any():
        notes.append("Some estimates have no interval, because all their items have the same object.")
    if backgrounds == 1:
        notes.append("There is one background, so the intervals hold for that background only.")
    if results.record["facts"]["rules"] == "paper":
        is_a = last.loc[last["relation"] == "is a", "item"].nunique()
        notes.append(
            "Under the paper's rules trials are filled at random, so one item's premise can teach another's "
            f'object or control. And {is_a:,} items are "is a" facts, '
            "whose sub and class prompts are one sentence."
        )
    return [
        *notes,
        "One pre-training seed supports claims about this run only.",
        "The control changes the object, not the subject. So no gap here shows inference by itself.",
    ]


def describe_design(results: ExperimentResults) -> str:
    """The effect of a premise depends on the batch's size, so this goes with every result."""
    last = results.last
    sizes = last.groupby("trial")["item"].nunique()
    fewest = f"{sizes.min()} to " if sizes.min() < sizes.max() else ""
    return (
        f"{_count(last['item'].nunique(), 'item')} of {_count(last['category'].nunique(), 'class')}, "
        f"{_count(len(sizes), 'trial')} on {_count(last['background'].nunique(), 'background')}, "
        f"{fewest}{_count(sizes.max(), 'premise')} in a batch of {results.record['batch_size']}, "
        f"rate {results.record['trials']['learning_rate']:g}, "
        f"{' and '.join(last['optimizer_state'].unique())} optimizer state"
    )


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def example(results: ExperimentResults) -> dict[str, tuple[str, str]]:
    """The first item's statements by kind, each with its correct object and with its control."""
    rows = results.last[results.last["item"] == results.last["item"].iloc[0]]
    said = {(row.hypothesis, row.target): row.prompt.replace(MASK, row.object) for row in rows.itertuples()}
    return {kind: (said[kind, "correct"], said[kind, "control"]) for kind, _ in said}


def training_finding(results: RunResults) -> Finding | None:
    if "held_out_mask_loss" not in results.metrics or results.metrics["held_out_mask_loss"].isna().all():
        return None
    row = results.metrics.dropna(subset="held_out_mask_loss").iloc[-1]
    model, unigram = row["held_out_mask_loss"], row["held_out_unigram_loss"]
    return Finding(
        "The model predicts held-out text better than word frequencies do."
        if model < unigram
        else "The model predicts held-out text no better than word frequencies do.",
        f"At step {row['step']:,.0f} its loss at [MASK] positions is {model:.2f} nats, against {unigram:.2f} "
        f"for a unigram model, and it puts {row['held_out_sop_accuracy']:.0%} of sentence pairs in order.",
    )

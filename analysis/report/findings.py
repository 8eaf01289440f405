"""The results in words. Each sentence says no more than its interval allows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from analysis.designs.catalogue import INHERITANCE
from analysis.report.content import (
    Finding,
    Table,
    counted,
    describe_steps,
    excludes_zero,
    file_name,
    with_interval,
)
from analysis.report.levels import level_findings
from analysis.report.results import ExperimentResults, pick
from analysis.stats.trends import Periods
from analysis.store.columns import FEWEST_CLASSES, MASK
from analysis.store.plan import describe_range, premise_rows


def experiment_findings(results: ExperimentResults) -> Iterator[Finding]:
    """The verdicts on trends, and then the levels at the last checkpoint."""
    if results.is_untrained:
        evidence = "Adam has no moments yet, so an update there says nothing about pre-training."
        yield Finding("Only the untrained model has been probed.", evidence)
        return
    for contrast in results.presentation.trends:
        if finding := verdict_finding(results, contrast):
            yield finding
    if results.repeated_model:
        early, late = results.repeated_model
        yield Finding(
            "There is no verdict on a trend.",
            f"The models of steps {early:,} and {late:,} are the same, so it would be compared with itself.",
        )
    elif results.trends.empty and len(results.schedule.planned) > 1:
        yield Finding("There is no trend to test yet.", "It takes two checkpoints after step 0.")
    yield from level_findings(results)


def verdict_finding(results: ExperimentResults, contrast: str) -> Finding | None:
    """Whether a contrast's net PMI changes over pre-training. None if it has no trend."""
    found = pick(results.trends, contrast, results.main_target(contrast), "net_pmi")
    if found.empty:
        return None
    row, subject = found.iloc[0], results.presentation.trends[contrast]
    margin = np.format_float_positional(row["margin"], precision=2, fractional=False, trim="-")
    claim = {
        "improves": f"Over pre-training, {subject} improves.",
        "declines": f"Over pre-training, {subject} declines.",
        "flat": f"Over pre-training, {subject} stays flat, within ±{margin} nats.",
        "inconclusive": f"Whether {subject} changes over pre-training is inconclusive.",
    }[row["verdict"]]
    evidence = (
        f"Late ({describe_steps(results.periods.late)}) minus early "
        f"({describe_steps(results.periods.early)}) is {with_interval(row)} nats."
    )
    if contrast == results.design.primary_contrast():
        evidence += f" Flat means an interval within ±{margin}, 5% of a premise's late effect on itself."
        evidence += _trend_note(results)
    elif excludes_zero(row):
        evidence += {
            "flat": " That is not zero, but too small to count.",
            "inconclusive": " It does not survive Holm's correction.",
        }.get(row["verdict"], " It survives Holm's correction.")
    return Finding(claim, evidence)


def _trend_note(results: ExperimentResults) -> str:
    """A sentence, if the checkpoints that were compared are not those that the recipe meant."""
    planned, ranges = results.schedule.planned, results.schedule.ranges
    if results.periods != Periods.of(planned, ranges):
        return " This is provisional: the finished run will compare other checkpoints."
    steps_in_ranges = [[step for step in planned if first <= step <= last] for first, last in ranges]
    if not all(steps_in_ranges):
        return " The recipe's early or late range holds no checkpoint, so these are the first and last third."
    return ""


def caveats(results: ExperimentResults) -> list[str]:
    """What limits the experiment's claims, a sentence or two each."""
    last = results.last
    groups, backgrounds = last["category"].nunique(), last["background"].nunique()
    notes = []
    if results.is_partial:
        notes.append(f"Only some of the trials at step {results.last_step:,} have been made.")
    needed = counted(FEWEST_CLASSES, results.presentation.group)
    if groups < FEWEST_CLASSES:
        notes.append(f"There are no intervals: they need {needed}, and the items have {groups}.")
    elif results.estimates["low"].isna().any():
        notes.append(f"Some estimates have no interval: their items have one object, or fewer than {needed}.")
    if backgrounds == 1:
        notes.append("There is one background, so the intervals hold for that background only.")
    if results.record.facts["rules"] == "paper" and results.design.filled_by == INHERITANCE:
        is_a = last.loc[last["relation"] == "is a", "item"].nunique()
        notes.append(
            "Under the paper's rules trials are filled at random, so one item's premise can teach another's "
            f'object or control. And {is_a:,} items are "is a" facts, '
            "whose sub and class prompts are one sentence."
        )
    if not results.is_partial:
        notes += _items_left_out(results)
    unranked = last.loc[last["prior_rank"].isna(), "item"].nunique()
    if unranked:
        notes.append(f"An object of several pieces has no rank, which concerns {counted(unranked, 'item')}.")
    primary = results.design.terms().get(results.design.primary_contrast())
    is_primary = last["hypothesis"] == primary[0].probe if primary else False
    median = np.exp(last.loc[is_primary & (last["target"] == "correct"), "prior_logp"].median())
    if median > 0.5:
        notes.append(
            f"{results.presentation.known_object} already has a median probability of {median:.0%} "
            f"{results.at_last}. That leaves its PMI little room, so a decline may only be this ceiling."
        )
    after_object = pd.Series(last["prompt"].unique()).astype(str).str.rpartition(MASK)[2]
    if results.is_causal and (unread := after_object.str.contains(r"\w").sum()):
        notes.append(
            f"A causal model ignores what follows the object, which concerns {counted(unread, 'prompt')}."
        )
    return [*notes, *_model_caveats(results), *results.presentation.caveats]


def _items_left_out(results: ExperimentResults) -> Iterator[str]:
    last = results.last
    for contrast, why in results.presentation.left_out.items():
        arms = [term.arm for term in results.design.terms()[contrast]]
        lacking = last["item"].nunique() - last.loc[last["premise"].isin(arms), "item"].nunique()
        if results.record.trials[contrast] and lacking:
            yield f"{contrast.capitalize()} leaves out {counted(lacking, 'item')}, {why}."
    asked = last[["target", "trial", "item", "hypothesis"]].drop_duplicates()
    own, swapped = (asked[asked["target"] == target] for target in ("correct", "swapped"))
    if 0 < len(swapped) < len(own):
        yield (
            f"An item had no partner {counted(len(own) - len(swapped), 'time')} of the {len(own):,} "
            "that it was asked a probe in a trial. Those have no specific effect."
        )


def _model_caveats(results: ExperimentResults) -> Iterator[str]:
    states = set(results.estimates["optimizer_state"])
    if "estimated" in states:
        yield "Adam's state was estimated from the given corpus, so effects only resemble those of training."
        if results.estimator == "sampled":
            yield (
                "This experiment began with the first release's estimator, and has kept it. On real text "
                "that made effects 1.3 to 1.4 times too large, and over a series its scale drifted twofold. "
                "Probe again under another --name before you publish."
            )
        elif len(results.schedule.planned) > 1:
            yield (
                "The estimate allows for Adam's memory of the checkpoints before, but its scale can drift "
                "over pre-training: by about a tenth, and by more in the first few hundred steps."
            )
    if "fresh" in states:
        yield "A fresh Adam takes a sign step, whose effects are far larger than those of training."
    if len(states) > 1:
        yield "Checkpoints differ in their kind of optimizer state, which can itself look like a trend."
    first_with: dict[str, str] = {}  # a model's name, by the hash of its weights
    for model in results.models:
        name = file_name(model.name)
        if model.weights_sha256 in first_with:
            yield f"{name} has weights identical to those of {first_with[model.weights_sha256]}."
        first_with.setdefault(model.weights_sha256, name)
    yield "One pre-training seed supports claims about that run only."


def describe_design(results: ExperimentResults, whole_trajectory: bool = False) -> str:
    """The items, batch and rate in one line. An effect's size depends on them, so each result carries it."""
    last, trials = results.last, results.record.trials
    numbers = set(last["trial"].unique())
    fewest, most = premise_rows(trial for trial in results.record.plan if trial.number in numbers)
    model = f"{file_name(results.models[0].name)}, " if len(results.models) == 1 else ""
    when = ""
    if results.record.updates > 1:
        injections = ", ".join(map(str, trials.get("inject_at", [1])))
        scored = "" if whole_trajectory else f"after update {results.first_update} of "
        when = f", {scored}{results.record.updates:,} updates with injections at {injections}"
    return (
        f"{model}{counted(last['item'].nunique(), 'item')} "
        f"of {counted(last['category'].nunique(), results.presentation.group)}, "
        f"{counted(len(numbers), 'trial')} on {counted(last['background'].nunique(), 'background')}, "
        f"{f'{fewest} to ' if fewest < most else ''}{counted(most, 'premise')}"
        f"{', learnt whole,' if trials.get('loss') == 'sentence' else ''} "
        f"in a batch of {describe_range(*results.batch_rows)}, rate {trials['learning_rate']:g}, "
        f"{' and '.join(results.estimates['optimizer_state'].unique())} optimizer state"
        f"{' (old estimator)' if results.estimator == 'sampled' else ''}{when}"
    )


def example(results: ExperimentResults) -> Table:
    """The first item's probes in its first trial, with each object that was scored."""
    rows = results.last[results.last["item"] == results.last["item"].min()]
    rows = rows[(rows["trial"] == rows["trial"].min()) & (rows["sentence"] == 0)]
    said = {
        (row.hypothesis, row.target): row.prompt.replace(MASK, f"[{row.object}]") for row in rows.itertuples()
    }
    probes, targets = (list(dict.fromkeys(names)) for names in zip(*said, strict=True))
    return Table(
        "An item's probes",
        "Square brackets mark the object, whose log-probability is scored.",
        ["Probe", *(target.capitalize() for target in targets)],
        [[probe, *(said.get((probe, target), "") for target in targets)] for probe in probes],
    )

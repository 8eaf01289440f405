"""The results in words. Each sentence says no more than its interval allows."""

from collections.abc import Iterator

import numpy as np

from analysis.report.content import Finding, by_sign, counted, describe_steps, file_name, with_interval
from analysis.report.results import ExperimentResults, RunResults, pick
from analysis.stats.measures import DIRECT_CONTRAST, PRIMARY_CONTRAST, TRANSFER, VALIDITY, main_target
from analysis.stats.trends import Periods
from analysis.store.columns import FEWEST_CLASSES, KINDS, MASK, TRANSFER_PREMISES

_TRENDING = {
    PRIMARY_CONTRAST: "the effect of a class's fact on its members (the primary contrast)",
    VALIDITY: "the advantage of a valid premise (validity)",
    TRANSFER: "class-specific transfer",
}


def experiment_findings(results: ExperimentResults) -> Iterator[Finding]:
    """The verdicts first."""
    if results.is_untrained:
        evidence = "Adam has no moments yet, so an update there says nothing about pre-training."
        yield Finding("Only the untrained model has been probed.", evidence)
        return
    yield from filter(None, (verdict_finding(results, contrast) for contrast in _TRENDING))
    if results.trends.empty and len(results.schedule.planned) > 1:
        yield Finding("There is no trend to test yet.", "It takes two checkpoints after step 0.")
    yield from _at_the_last_step(results)


def verdict_finding(results: ExperimentResults, contrast: str) -> Finding | None:
    if (found := pick(results.trends, contrast, main_target(contrast), "net_pmi")).empty:
        return None
    row, subject = found.iloc[0], _TRENDING[contrast]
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
    excludes_zero = row["low"] > 0 or row["high"] < 0
    if contrast == PRIMARY_CONTRAST:
        evidence += f" Flat means an interval within ±{margin}, 5% of a premise's late effect on itself."
        evidence += _trend_note(results)
    elif excludes_zero and row["verdict"] != "flat":
        evidence += " It " + ("does not survive" if row["verdict"] == "inconclusive" else "survives")
        evidence += " Holm's correction."
    elif excludes_zero:
        evidence += " That is not zero, but too small to count."
    return Finding(claim, evidence)


def _trend_note(results: ExperimentResults) -> str:
    planned, ranges = results.schedule.planned, results.schedule.ranges
    if results.periods != Periods.of(planned, ranges):
        return " This is provisional: the finished run will compare other checkpoints."
    if ranges and not all(any(first <= step <= last for step in planned) for first, last in ranges):
        return " The recipe's early or late range holds no checkpoint, so these are the first and last third."
    return ""


def _at_the_last_step(results: ExperimentResults) -> Iterator[Finding]:
    at = results.at_last.capitalize()

    def value(contrast: str, target: str = "correct", measure: str = "net_pmi") -> str:
        curve = results.curve(contrast, target, measure)
        return with_interval(curve.iloc[-1]) if len(curve) else ""

    # What is measured; the claims for an interval above 0, below it and across it; and the evidence.
    statements = [
        (
            (PRIMARY_CONTRAST, "gap", "net_pmi"),
            "Teaching a fact about a class favours it over a control for the class's members.",
            "Teaching a fact about a class favours a control over it for the class's members.",
            "teaching a fact about a class favours it over a control for the class's members",
            f"the super-to-sub gap in net PMI is {value(PRIMARY_CONTRAST, 'gap')} nats: "
            f"{value(PRIMARY_CONTRAST)} for the correct object and {value(PRIMARY_CONTRAST, 'control')} for "
            "the control. Learning the object alone, whatever the subject, would also give such a gap.",
        ),
        (
            (VALIDITY, "correct", "net_pmi"),
            "A premise about a member's own class does more than one about a sibling class.",
            "A premise about a member's own class does less than one about a sibling class.",
            "a premise about a member's own class does more than one about a sibling class",
            f"the valid premise adds {value(VALIDITY)} nats, of its {value(PRIMARY_CONTRAST)}. "
            "The two premises differ in how much they surprise the model, which is part of this.",
        ),
        (
            (TRANSFER, "correct", "net_pmi"),
            "What is taught of a class reaches its members more than outsiders.",
            "What is taught of a class reaches outsiders more than its members.",
            "what is taught of a class reaches its members more than outsiders",
            f"transfer is {value(TRANSFER)} nats. That says nothing of the mechanism behind it.",
        ),
        (
            (DIRECT_CONTRAST, "correct", "net_pmi"),
            "One update does teach the premise itself.",
            "One update lowers the premise itself, so read the other results with care.",
            "one update teaches even the premise itself, so a null result means little",
            f"a super-statement's own net PMI is {value(DIRECT_CONTRAST)} nats. Its raw PMI, which includes "
            f"what the update does without any premise, is {value(DIRECT_CONTRAST, measure='pmi')}.",
        ),
        (
            (PRIMARY_CONTRAST, "gap", "prior_logp"),
            "Before any intervention, the model prefers a member's true property to the control.",
            "Before any intervention, the model prefers the control to a member's true property.",
            "the model prefers a member's true property to the control before any intervention",
            "the sub-statement's gap in prior log-probability is "
            f"{value(PRIMARY_CONTRAST, 'gap', 'prior_logp')} nats. "
            "Controls are not matched for frequency, which is part of this gap.",
        ),
        (
            (PRIMARY_CONTRAST, "gap", "net_mrr_change"),
            "In rank, the correct object gains on the control.",
            "In rank, the control gains on the correct object.",
            "the correct object gains on the control in rank",
            f"the super-to-sub gap in net MRR change is {value(PRIMARY_CONTRAST, 'gap', 'net_mrr_change')}.",
        ),
    ]
    for measured, above, below, question, evidence in statements:
        if len(curve := results.curve(*measured)):
            claim = by_sign(curve.iloc[-1], above, below, question)
            yield Finding(claim, f"{at} {evidence}", is_main=measured[-1] == "net_pmi")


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
    if results.record.facts["rules"] == "paper":
        is_a = last.loc[last["relation"] == "is a", "item"].nunique()
        notes.append(
            "Under the paper's rules trials are filled at random, so one item's premise can teach another's "
            f'object or control. And {is_a:,} items are "is a" facts, '
            "whose sub and class prompts are one sentence."
        )
    in_transfer = last.loc[last["premise"].isin(TRANSFER_PREMISES), "item"].nunique()
    if (
        results.record.trials["transfer"]
        and (lacking := last["item"].nunique() - in_transfer)
        and not results.is_partial
    ):
        notes.append(
            f"Transfer leaves out {counted(lacking, 'item')}, for lack of an unrelated class or a novel "
            "object, or because a class has over facts.per_class."
        )
    if several := last.loc[last["prior_rank"].isna(), "item"].nunique():
        notes.append(f"An object of several pieces has no rank, which concerns {counted(several, 'item')}.")
    priors = last.loc[(last["hypothesis"] == "sub") & (last["target"] == "correct"), "prior_logp"]
    if (known := np.exp(priors.median())) > 0.5:
        notes.append(
            f"A member's true object already has a median probability of {known:.0%} {results.at_last}. "
            "That leaves its PMI little room, so a decline may only be this ceiling."
        )
    notes += _model_caveats(results)
    return [*notes, "A gap controls the object, not the subject. So no gap shows inference by itself."]


def _model_caveats(results: ExperimentResults) -> Iterator[str]:
    states = set(results.estimates["optimizer_state"])
    if "estimated" in states:
        yield "Adam's state was estimated from the given corpus, so effects only resemble those of training."
        if len(results.schedule.planned) > 1:
            yield "The estimate's scale can drift over pre-training, which can itself look like a trend."
    if "fresh" in states:
        yield "A fresh Adam takes a sign step, whose effects are far larger than those of training."
    if len(states) > 1:
        yield "Checkpoints differ in their kind of optimizer state, which can itself look like a trend."
    first_with: dict[str, str] = {}
    for model in results.models:
        name = file_name(model.name)
        if model.weights_sha256 in first_with:
            yield f"{name} has weights identical to those of {first_with[model.weights_sha256]}."
        first_with.setdefault(model.weights_sha256, name)
    yield "One pre-training seed supports claims about that run only."


def describe_design(results: ExperimentResults) -> str:
    """The effect of a premise depends on the batch's size, so this goes with every result."""
    last = results.last
    sizes = last.groupby("trial")["item"].nunique()
    fewest = f"{sizes.min()} to " if sizes.min() < sizes.max() else ""
    model = f"{file_name(results.models[0].name)}, " if len(results.models) == 1 else ""
    return (
        f"{model}{counted(last['item'].nunique(), 'item')} "
        f"of {counted(last['category'].nunique(), 'class')}, "
        f"{counted(len(sizes), 'trial')} on {counted(last['background'].nunique(), 'background')}, "
        f"{fewest}{counted(sizes.max(), 'premise')} in a batch of {results.record.batch_size}, "
        f"rate {results.record.trials['learning_rate']:g}, "
        f"{' and '.join(results.estimates['optimizer_state'].unique())} optimizer state"
    )


def example(results: ExperimentResults) -> dict[str, tuple[str, str]]:
    """The first item's statements by kind, each with its correct object and with its control."""
    rows = results.last[results.last["hypothesis"].isin(KINDS)]
    rows = rows[rows["item"] == rows["item"].min()]
    said = {(row.hypothesis, row.target): row.prompt.replace(MASK, row.object) for row in rows.itertuples()}
    return {kind: (said[kind, "correct"], said[kind, "control"]) for kind, _ in said}


def training_finding(results: RunResults) -> list[Finding]:
    if "held_out_mask_loss" not in results.metrics or results.metrics["held_out_mask_loss"].isna().all():
        return []
    row = results.metrics.dropna(subset="held_out_mask_loss").iloc[-1]
    model, unigram = row["held_out_mask_loss"], row["held_out_unigram_loss"]
    finding = Finding(
        "The model predicts held-out text better than word frequencies do."
        if model < unigram
        else "The model predicts held-out text no better than word frequencies do.",
        f"At step {row['step']:,.0f} its loss at [MASK] positions is {model:.2f} nats, against {unigram:.2f} "
        f"for a unigram model, and it puts {row['held_out_sop_accuracy']:.0%} of sentence pairs in order.",
    )
    return [finding]

"""The report's tables, as text."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from analysis.report.content import Table, arrow, describe_steps, file_name, with_interval
from analysis.report.results import ExperimentResults, pick
from analysis.stats.measures import CONTRASTS, PRIMARY_CONTRAST, TARGETS_AND_GAP, main_target
from analysis.store.manifest import Manifest, Start

# The target and the measure of each column, and its heading.
_VALUES = [("correct", "net_pmi"), ("control", "net_pmi"), ("gap", "net_pmi"), ("gap", "pmi")]
_HEADINGS = ["Correct, net", "Control, net", "Gap, net", "Gap, raw"]


def _cell(table: pd.DataFrame, contrast: str, target: str, measure: str) -> str:
    """One quantity with its interval, from a table that has at most one row of it."""
    found = pick(table, contrast, target, measure)
    return with_interval(found.iloc[0]) if len(found) else ""


def _cells(estimates: pd.DataFrame, contrast: str = PRIMARY_CONTRAST) -> list[str]:
    return [_cell(estimates, contrast, *value) for value in _VALUES]


def _contrasts_in(table: pd.DataFrame) -> list[str]:
    return [contrast for contrast in CONTRASTS if (table["contrast"] == contrast).any()]


def experiment_tables(results: ExperimentResults) -> Iterator[Table]:
    """The estimates by contrast, trend, checkpoint and relation, and last how the items were chosen."""
    by_step = dict(list(results.estimates.groupby("step")))
    at_last, last = results.at_last, by_step[results.last_step]
    state = f"The optimizer state was {last['optimizer_state'].iloc[0]}."
    yield Table(
        f"PMI of every contrast {at_last}",
        f"In nats, with 95% intervals. {state}",
        [arrow("Premise>hypothesis"), *_HEADINGS],
        [[arrow(contrast), *_cells(last, contrast)] for contrast in _contrasts_in(last)],
    )
    if not results.trends.empty:
        yield _trend_table(results)
    if len(by_step) > 1:
        yield Table(
            f"{arrow(PRIMARY_CONTRAST).capitalize()}, by checkpoint",
            "* Step 0 is left out of trends. With saved state it is left out of the figures of PMI and rank "
            "too: Adam has no moments yet, so its update is a sign step of another size altogether.",
            ["Step", "Optimizer state", *_HEADINGS],
            [
                [f"{step:,}{'' if step else ' *'}", rows["optimizer_state"].iloc[0], *_cells(rows)]
                for step, rows in by_step.items()
            ],
        )
    yield Table(
        f"{arrow(PRIMARY_CONTRAST).capitalize()}, by relation, {at_last}",
        f"A relation with fewer than five classes, or with a single object, has no interval. {state}",
        ["Relation", "Items", *_HEADINGS],
        [
            [name, f"{rows['items'].max():,}", *_cells(rows)]
            for name, rows in results.by_relation.groupby("relation")
        ],
    )
    facts = results.record.facts
    yield Table(
        "How the items were chosen",
        f"From {file_name(facts['source'])}, under the {facts['rules']} rules, with seed {facts['seed']}.",
        ["Filter", "Left"],
        [[description, f"{count:,}"] for description, count in results.record.tally],
    )


def _trend_table(results: ExperimentResults) -> Table:
    def row(contrast: str) -> list[str]:
        changes = [_cell(results.trends, contrast, target, "net_pmi") for target in TARGETS_AND_GAP]
        verdicts = pick(results.trends, contrast, main_target(contrast), "net_pmi")["verdict"]
        return [arrow(contrast) + (" (primary)" if contrast == PRIMARY_CONTRAST else ""), *changes, *verdicts]

    return Table(
        "Change in net PMI, late minus early",
        f"Late is {describe_steps(results.periods.late)}; early is {describe_steps(results.periods.early)}. "
        "A verdict is on the gap, or for validity and transfer on the correct object. All but the primary "
        "one share Holm's correction; the intervals are not corrected. "
        f"The optimizer state was {results.trends['optimizer_state'].iloc[0]}.",
        [arrow("Premise>hypothesis"), "Correct", "Control", "Gap", "Verdict"],
        [row(contrast) for contrast in _contrasts_in(results.trends)],
    )


def run_table(manifest: Manifest) -> Table:
    """The model, text and training of a run, and what each stretch of it ran on."""
    recipe, counts = manifest.recipe, manifest.corpus.counts
    model, training = recipe["model"], recipe["training"]
    facts = [
        ("Model", f"BERT, {model['layers']} layers of {model['hidden_size']}, dropout {model['dropout']:g}"),
        ("Tokenizer", model["tokenizer"]),
        ("Corpus", ", ".join(map(file_name, recipe["corpus"]["sources"]))),
        (
            "Text",
            f"{counts.tokens:,} tokens in {counts.documents:,} documents, of which "
            f"{counts.documents_too_short:,} are too short for a pair; "
            f"sentences by the {recipe['corpus']['sentences']} Punkt model",
        ),
        (
            "Training",
            f"{training['steps']:,} steps of {training['batch_size']} rows of up to "
            f"{training['length']} tokens, rate {training['learning_rate']:g} after "
            f"{training['warmup_steps']:,} warm-up steps, seed {recipe['seed']}",
        ),
    ]
    # A run that only resumed reads as an unbroken one.
    for engine, starts in groupby(manifest.starts, _engine):
        facts.append((f"From step {next(starts).step:,}", engine))
    return Table(
        "What it takes to repeat it", "run.json has every setting.", [], [list(fact) for fact in facts]
    )


def _engine(start: Start) -> str:
    packages = ", ".join(f"{name} {start.packages[name]}" for name in ("dsprobe", "deepspeed", "torch"))
    devices = f"{start.ranks} \N{MULTIPLICATION SIGN} {start.device}"
    return f"{devices}, {start.precision}, {start.optimizer}; {packages}"

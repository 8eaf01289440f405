"""The report's tables, as text."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from analysis.designs.catalogue import INHERITANCE
from analysis.report.content import Table, arrow, counted, describe_steps, file_name, with_interval
from analysis.report.results import ExperimentResults, pick
from analysis.stats.measures import COLLATERAL
from analysis.store.columns import FEWEST_CLASSES
from analysis.store.manifest import Manifest, Start
from analysis.store.records import Settings

_OBJECTIVES = {
    "pairs": "Masked words and sentence order",
    "masked": "Masked words",
    "causal": "The next token",
}


def _cell(table: pd.DataFrame, contrast: str, target: str, measure: str) -> str:
    """One quantity with its interval, from a table that has at most one row of it."""
    found = pick(table, contrast, target, measure)
    return with_interval(found.iloc[0]) if len(found) else ""


def experiment_tables(results: ExperimentResults) -> Iterator[Table]:
    """The estimates by contrast, trend, checkpoint and relation, and last how the items were chosen."""
    by_step = dict(list(results.whole.groupby("step")))
    at_last, last = results.at_last, by_step[results.last_step]
    primary, columns = results.design.primary_contrast(), dict(results.presentation.columns)
    state = f"The optimizer state was {last['optimizer_state'].iloc[0]}."
    units = "In nats, with 95% intervals."
    if (last["measure"] == COLLATERAL).any():
        columns["Collateral"] = ("correct", COLLATERAL)
        units += " Collateral is the arm's net change in the loss for each target of other text."

    def cells(estimates: pd.DataFrame, contrast: str = primary) -> list[str]:
        return [_cell(estimates, contrast, *value) for value in columns.values()]

    yield Table(
        f"PMI of every contrast {at_last}",
        f"{units} {state}",
        [arrow("Premise>hypothesis"), *columns],
        [[arrow(contrast), *cells(last, contrast)] for contrast in results.contrasts],
    )
    if not results.trends.empty:
        yield _trend_table(results)
    if len(by_step) > 1:
        yield Table(
            f"{arrow(primary).capitalize()}, by checkpoint",
            "* Step 0 is left out of trends. With saved state it is left out of the figures of PMI and rank "
            "too: Adam has no moments yet, so its update is a sign step of another size altogether.",
            ["Step", "Optimizer state", *columns],
            [
                [f"{step:,}{'' if step else ' *'}", rows["optimizer_state"].iloc[0], *cells(rows)]
                for step, rows in by_step.items()
            ],
        )
    if (results.by_relation["relation"] != "").any():
        needed = counted(FEWEST_CLASSES, results.presentation.group)
        yield Table(
            f"{arrow(primary).capitalize()}, by relation, {at_last}",
            f"A relation with fewer than {needed}, or with a single object, has no interval. {state}",
            ["Relation", "Items", *columns],
            [
                [name, f"{rows['items'].max():,}", *cells(rows)]
                for name, rows in results.by_relation.groupby("relation")
            ],
        )
    facts = results.record.facts
    how = (
        f"under the {facts['rules']} rules"
        if results.design.filled_by == INHERITANCE
        else f"for the design {results.design.name}"
    )
    yield Table(
        "How the items were chosen",
        f"From {file_name(facts['source'])}, {how}, with seed {facts['seed']}.",
        ["Filter", "Left"],
        [[description, f"{count:,}"] for description, count in results.record.tally],
    )


def _trend_table(results: ExperimentResults) -> Table:
    targets = results.trends["target"].unique().tolist()

    def row(contrast: str) -> list[str]:
        name = arrow(contrast) + (" (primary)" if contrast == results.design.primary_contrast() else "")
        changes = [_cell(results.trends, contrast, target, "net_pmi") for target in targets]
        judged = results.main_target(contrast)
        return [name, *changes, judged, *pick(results.trends, contrast, judged, "net_pmi")["verdict"]]

    return Table(
        "Change in net PMI, late minus early",
        f"Late is {describe_steps(results.periods.late)}; early is {describe_steps(results.periods.early)}. "
        "All verdicts but the primary one share Holm's correction; the intervals are not corrected. "
        f"The optimizer state was {results.trends['optimizer_state'].iloc[0]}.",
        [arrow("Premise>hypothesis"), *(target.capitalize() for target in targets), "Judged by", "Verdict"],
        [row(contrast) for contrast in results.contrasts],
    )


def run_table(manifest: Manifest) -> Table:
    """The model, text and training of a run, and what each stretch of it ran on."""
    recipe, counts = manifest.recipe, manifest.corpus.counts
    model, training = recipe["model"], recipe["training"]
    facts = [
        ("Model", _describe_model(model)),
        ("Objective", _OBJECTIVES[training.get("objective") or "pairs"]),
        ("Tokenizer", file_name(model["tokenizer"])),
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


def _describe_model(model: Settings) -> str:
    phrases = [
        model.get("architecture", "BERT"),
        f"{model['layers']} layers of {model['hidden_size']}",
        f"dropout {model['dropout']:g}",
        *(f"{key} {value}" for key, value in model.get("config", {}).items()),
    ]
    if released := model.get("init_from"):
        phrases.append(f"from the weights of {file_name(released)}")
    return ", ".join(phrases)


def _engine(start: Start) -> str:
    packages = ", ".join(f"{name} {start.packages[name]}" for name in ("dsprobe", "deepspeed", "torch"))
    devices = f"{start.ranks} \N{MULTIPLICATION SIGN} {start.device}"
    return f"{devices}, {start.precision}, {start.optimizer}; {packages}"

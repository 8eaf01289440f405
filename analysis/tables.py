"""The report's tables, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from analysis.figures import arrow
from analysis.findings import describe_steps, with_interval
from analysis.measures import CONTRASTS, PRIMARY_CONTRAST, TARGETS_AND_GAP
from analysis.results import ExperimentResults, RunResults, pick

_VALUES = [("correct", "net_pmi"), ("control", "net_pmi"), ("gap", "net_pmi"), ("gap", "pmi")]
_HEADINGS = ["Correct, net", "Control, net", "Gap, net", "Gap, raw"]


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]


def _cells(estimates: pd.DataFrame, contrast: str = PRIMARY_CONTRAST) -> list[str]:
    return [with_interval(pick(estimates, contrast, *value).iloc[0]) for value in _VALUES]


def experiment_tables(results: ExperimentResults) -> Iterator[Table]:
    by_step = dict(list(results.estimates.groupby("step")))
    at_last = f"at step {results.last_step:,}"
    yield Table(
        f"PMI of all nine pairs {at_last}",
        "In nats, with 95% intervals.",
        [arrow("Premise>hypothesis"), *_HEADINGS],
        [[arrow(contrast), *_cells(by_step[results.last_step], contrast)] for contrast in CONTRASTS],
    )
    if not results.trends.empty:
        yield _trend_table(results)
    yield Table(
        f"{arrow(PRIMARY_CONTRAST).capitalize()}, by checkpoint",
        "* At step 0 Adam has no moments, so its update is a sign step of another size altogether. "
        "It is left out of the figures of PMI and rank, and out of trends.",
        ["Step", *_HEADINGS],
        [[f"{step:,}{'' if step else ' *'}", *_cells(rows)] for step, rows in by_step.items()],
    )
    yield Table(
        f"{arrow(PRIMARY_CONTRAST).capitalize()}, by relation, {at_last}",
        "A relation with fewer than five classes, or with a single object, has no interval.",
        ["Relation", "Items", *_HEADINGS],
        [
            [name, f"{rows['items'].max():,}", *_cells(rows)]
            for name, rows in results.by_relation.groupby("relation")
        ],
    )
    facts = results.record["facts"]
    yield Table(
        "How the items were chosen",
        f"From {_file_name(facts['source'])}, under the {facts['rules']} rules, with seed {facts['seed']}.",
        ["Filter", "Left"],
        [[description, f"{count:,}"] for description, count in results.record["tally"]],
    )


def _trend_table(results: ExperimentResults) -> Table:
    def row(contrast: str) -> list[str]:
        changes = [pick(results.trends, contrast, target, "net_pmi").iloc[0] for target in TARGETS_AND_GAP]
        name = arrow(contrast) + (" (primary)" if contrast == PRIMARY_CONTRAST else "")
        return [name, *map(with_interval, changes), changes[-1]["verdict"]]

    return Table(
        "Change in net PMI, late minus early",
        f"Late is {describe_steps(results.periods.late)}; early is {describe_steps(results.periods.early)}. "
        "Verdicts other than the primary one share Holm's correction; the intervals are not corrected.",
        [arrow("Premise>hypothesis"), "Correct", "Control", "Gap", "Verdict on the gap"],
        [row(contrast) for contrast in CONTRASTS],
    )


def run_facts(results: RunResults) -> list[tuple[str, str]]:
    """What a reader needs to repeat the run."""
    recipe, counts = results.manifest["recipe"], results.manifest["corpus"]["counts"]
    model, training = recipe["model"], recipe["training"]
    facts = [
        ("Model", f"BERT, {model['layers']} layers of {model['hidden_size']}, dropout {model['dropout']:g}"),
        ("Tokenizer", model["tokenizer"]),
        ("Corpus", ", ".join(map(_file_name, recipe["corpus"]["sources"]))),
        (
            "Text",
            f"{counts['tokens']:,} tokens in {counts['documents']:,} documents, of which "
            f"{counts['documents_too_short']:,} are too short for a pair; "
            f"sentences by the {recipe['corpus']['sentences']} Punkt model",
        ),
        (
            "Training",
            f"{training['steps']:,} steps of {training['batch_size']} rows of up to "
            f"{training['length']} tokens, rate {training['learning_rate']:g} after "
            f"{training['warmup_steps']:,} warm-up steps, seed {recipe['seed']}",
        ),
    ]
    for start in results.manifest["starts"]:
        packages = ", ".join(
            f"{name} {start['packages'][name]}" for name in ("dsprobe", "deepspeed", "torch")
        )
        engine = f"{start['ranks']} \N{MULTIPLICATION SIGN} {start['device']}, {start['precision']}"
        facts.append((f"From step {start['step']:,}", f"{engine}, {start['optimizer']}; {packages}"))
    return facts


def _file_name(source: str) -> str:
    """A report gets passed on, so it does not show where its author keeps things. A hub id stays whole."""
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1
    return source.rstrip("/").rsplit("/", 1)[-1] if is_path else source

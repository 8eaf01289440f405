"""All that a report says of a run, read from its folder and estimated."""

import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis.estimation import estimates
from analysis.measures import NEEDED_COLUMNS
from analysis.parts import read_step
from analysis.schema import (
    DEFAULT_EXPERIMENT,
    ExperimentPaths,
    RunPaths,
    read_metrics,
    read_record,
)
from analysis.verdicts import Periods, judge

_COLUMNS = [*NEEDED_COLUMNS, "relation", "prompt", "optimizer_state"]


@dataclass(frozen=True)
class ExperimentResults:
    name: str
    record: dict[str, Any]
    is_partial: bool  # its steps are checkpoints with only some of their trials
    last: pd.DataFrame  # the observations at the last step
    estimates: pd.DataFrame
    by_relation: pd.DataFrame  # at the last step
    periods: Periods
    trends: pd.DataFrame
    trend_note: str

    @property
    def last_step(self) -> int:
        return int(self.estimates["step"].max())

    def curve(self, contrast: str, target: str, measure: str) -> pd.DataFrame:
        return pick(self.estimates, contrast, target, measure)


@dataclass(frozen=True)
class RunResults:
    name: str
    manifest: dict[str, Any]
    metrics: pd.DataFrame
    experiments: list[ExperimentResults]
    unfinished: list[tuple[str, str]]  # what is missing, and the command that supplies it


def pick(table: pd.DataFrame, contrast: str, target: str, measure: str) -> pd.DataFrame:
    return table[
        (table["contrast"] == contrast) & (table["target"] == target) & (table["measure"] == measure)
    ]


def load_results(run: RunPaths) -> RunResults:
    manifest = read_record(run.manifest)
    trend = manifest["recipe"]["trend"]
    ranges = [trend["early"], trend["late"]] if trend["early"] else []
    saved, planned = run.saved_steps(), manifest["checkpoint_steps"]
    at_run = f"--run {shlex.quote(str(run.root))}"

    unfinished = []
    if planned[-1] not in saved:
        missing = f"Pre-training has saved {len(saved)} of its {len(planned)} checkpoints."
        unfinished.append((missing, f"dsprobe pretrain {at_run}"))
    if not run.experiments():
        unfinished.append(("No intervention has been made.", f"dsprobe intervene {at_run}"))

    experiments = []
    for paths in run.experiments():
        record, started = read_record(paths.record), paths.started_steps()
        complete = [step for step in started if len(paths.parts(step)) == record["parts"]]
        if not {*saved, planned[-1]} <= set(complete):
            missing = (
                f"The experiment {paths.name} is complete at {len(complete)} of {len(planned)} checkpoints."
            )
            named = "" if paths.name == DEFAULT_EXPERIMENT else f" --name {paths.name}"
            unfinished.append((missing, f"dsprobe intervene {at_run}{named}"))
        if started:
            # A checkpoint with some of its trials has other items, and would put a false bend in every curve.
            experiments.append(
                _analyse(run, paths, record, complete or started[-1:], not complete, planned, ranges)
            )
    metrics = pd.DataFrame(read_metrics(run), dtype=float)
    return RunResults(run.root.resolve().name, manifest, metrics, experiments, unfinished)


def _analyse(
    run: RunPaths,
    paths: ExperimentPaths,
    record: dict[str, Any],
    steps: list[int],
    is_partial: bool,
    planned: list[int],
    ranges: list[list[int]],
) -> ExperimentResults:
    parts = [part for step in steps for part in read_step(run, paths, step, _COLUMNS)]
    observations = pa.concat_tables(parts).to_pandas()
    last = observations[observations["step"] == steps[-1]]
    by_relation = pd.concat(
        estimates(rows).assign(relation=relation)
        for relation, rows in last.groupby("relation", observed=True)
    )
    table = pd.concat(estimates(rows) for _, rows in observations.groupby("step"))
    notes = {
        "no Adam moments yet": (table["step"] == 0) & (table["measure"] != "prior_logp"),
        "too few classes or objects for an interval": table["low"].isna(),
    }
    periods = Periods.of(steps, ranges)
    return ExperimentResults(
        name=paths.name,
        record=record,
        is_partial=is_partial,
        last=last,
        estimates=table.assign(note=np.select(list(notes.values()), list(notes), "")),
        by_relation=by_relation[["relation", *by_relation.columns.drop("relation")]],
        periods=periods,
        trends=judge(observations, periods),
        trend_note=_trend_note(periods, planned, ranges),
    )


def _trend_note(periods: Periods, planned: list[int], ranges: list[list[int]]) -> str:
    if periods != Periods.of(planned, ranges):
        return " This is provisional: the finished run will compare other checkpoints."
    if ranges and not all(any(first <= step <= last for step in planned) for first, last in ranges):
        return " The recipe's early or late range holds no checkpoint, so these are the first and last third."
    return ""

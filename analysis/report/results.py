"""All that a report says of a run, read from its folder and estimated."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.designs.design import Design
from analysis.report.any_design import presentation_of
from analysis.report.content import arrow
from analysis.report.finetuning_results import SeriesResults, load_series
from analysis.report.presentation import Presentation
from analysis.stats import cooccurrence
from analysis.stats.estimates import estimates
from analysis.stats.measures import COLLATERAL, MEASURES
from analysis.stats.observations import design_of, taught_and_untaught
from analysis.stats.trends import Periods, judge, same_model_in_both
from analysis.store.columns import WHOLE_UPDATE
from analysis.store.experiment import (
    Estimator,
    ExperimentRecord,
    ProbedCheckpoint,
    chosen_steps,
    probed_checkpoints,
)
from analysis.store.manifest import Manifest
from analysis.store.metrics import read_metrics
from analysis.store.parts import read_cooccurrence, read_observations
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.plan import batch_rows

_NO_MOMENTS = "no Adam moments yet"


@dataclass(frozen=True)
class Schedule:
    """The checkpoints that an experiment is meant to probe, whether or not it has yet."""

    planned: list[int]  # steps
    ranges: list[list[int]]  # the recipe's early and late steps, if it names them


@dataclass(frozen=True)
class ExperimentResults:
    """One experiment's estimates. The tables have the columns of the report's CSVs (docs/formats.md)."""

    name: str
    record: ExperimentRecord
    design: Design  # with its probes' final names
    schedule: Schedule
    last: pd.DataFrame  # the observations of whole updates at the last step
    all_estimates: pd.DataFrame
    first_update: int  # The other results are of this: in a trajectory, the first scored after an injection.
    by_relation: pd.DataFrame  # at the last step
    cooccurrence: pd.DataFrame  # at the last step
    periods: Periods
    trends: pd.DataFrame
    repeated_model: tuple[int, int] | None  # an early and a late step that have the same weights
    is_partial: bool = False  # its step is a checkpoint with only some of its trials
    is_causal: bool = False

    @cached_property
    def estimates(self) -> pd.DataFrame:
        table = self.all_estimates
        return table[(table["update"] == self.first_update) & table["measure"].isin([*MEASURES, COLLATERAL])]

    @cached_property
    def whole(self) -> pd.DataFrame:
        """The estimates of whole updates, without those of parts."""
        return self.estimates[self.estimates["part"] == WHOLE_UPDATE]

    @property
    def has_parts(self) -> bool:
        return len(self.whole) < len(self.estimates)

    @cached_property
    def presentation(self) -> Presentation:
        return presentation_of(self.design, self.whole)

    @property
    def contrasts(self) -> list[str]:
        """Those that have estimates, in the design's order."""
        estimated = set(self.whole["contrast"])
        return [contrast for contrast in self.design.terms() if contrast in estimated]

    def main_target(self, contrast: str) -> str:
        return self.design.main_target(
            contrast, set(self.whole.loc[self.whole["contrast"] == contrast, "target"])
        )

    def label(self, contrast: str, measure: str) -> str:
        """A prior does not depend on the arm, so it goes by its probe's name."""
        pairs = self.design.pairs()
        return pairs[contrast].probe if measure == "prior_logp" and contrast in pairs else arrow(contrast)

    @property
    def last_step(self) -> int:
        return int(self.estimates["step"].max())

    @property
    def models(self) -> list[ProbedCheckpoint]:
        """Empty for a run's own checkpoints."""
        return self.record.released.models if self.record.released else []

    @property
    def batch_rows(self) -> tuple[int, int]:
        """The fewest and the most rows in the batch of an update."""
        return batch_rows(self.record.batch_size, self.record.trials["premises"], self.record.plan)

    @property
    def estimator(self) -> Estimator | None:
        """None if Adam's state was nowhere estimated."""
        return self.record.estimator if (self.estimates["optimizer_state"] == "estimated").any() else None

    @property
    def has_steps(self) -> bool:
        """False for a lone named model that does not say its step."""
        return _has_steps(self.record)

    @property
    def at_last(self) -> str:
        """Where the last results are from, as a phrase."""
        return f"at step {self.last_step:,}" if self.has_steps else "in this model"

    @property
    def is_untrained(self) -> bool:
        """Whether only step 0 has been probed, where Adam has no moments."""
        return self.last_step == 0 and (self.estimates["note"] == _NO_MOMENTS).any()

    def has(self, contrast: str, target: str, measure: str) -> bool:
        return len(self.curve(contrast, target, measure)) > 0

    def curve(self, contrast: str, target: str, measure: str) -> pd.DataFrame:
        """A row of estimates for each step."""
        return pick(self.whole, contrast, target, measure)

    def trained_curve(self, contrast: str, target: str, measure: str) -> pd.DataFrame:
        """As `curve`, without a step 0 whose update is of another size altogether."""
        curve = self.curve(contrast, target, measure)
        return curve[curve["note"] != _NO_MOMENTS]


@dataclass(frozen=True)
class RunResults:
    name: str
    paths: RunPaths
    manifest: Manifest | None  # None if the run does not pre-train
    metrics: pd.DataFrame
    experiments: list[ExperimentResults]
    series: list[SeriesResults]
    unfinished: list[tuple[str, str]]  # what is missing, and the command that supplies it


def _has_steps(record: ExperimentRecord) -> bool:
    return not record.released or record.released.models[0].step is not None


def pick(table: pd.DataFrame, contrast: str, target: str, measure: str) -> pd.DataFrame:
    """The rows of a table of estimates or trends that are about one quantity."""
    return table[
        (table["contrast"] == contrast) & (table["target"] == target) & (table["measure"] == measure)
    ]


def load_results(run: RunPaths) -> RunResults:
    """Read and analyse whatever a run holds, finished or not."""
    manifest, series = Manifest.find(run), load_series(run)
    unfinished = []
    if manifest:
        planned, saved = manifest.checkpoint_steps, run.saved_steps()
        if planned[-1] not in saved:
            missing = f"Pre-training has saved {len(saved)} of its {len(planned)} checkpoints."
            unfinished.append((missing, f"dsprobe pretrain {run.option}"))
        if not run.experiments():
            unfinished.append(("No intervention has been made.", f"dsprobe intervene {run.option}"))

    experiments = []
    for paths in run.experiments():
        record, started = ExperimentRecord.read(paths.record), paths.started_steps()
        schedule = _schedule(run, manifest, record)
        complete = [step for step in started if not paths.absent_parts(step, record.parts)]
        if not set(schedule.planned) <= set(complete):
            share = f"{len(complete)} of {len(schedule.planned)}"
            missing = f"The experiment {paths.name} is complete at {share} checkpoints."
            unfinished.append((missing, paths.resume_command))
        if started:
            # A checkpoint with some of its trials has other items, and would put a false bend in every curve.
            observations = read_steps(run, paths, complete or started[-1:])
            results = analyse(paths.name, record, observations, schedule, _read_counts(paths))
            experiments.append(
                replace(results, is_partial=not complete, is_causal=_is_causal(manifest, record))
            )
    for each in series:
        if each.unfinished or (each.on_checkpoints and set(each.steps) != set(run.saved_steps())):
            command = f"the `dsprobe finetune {each.record.shared['task']}` command that started it"
            unfinished.append((f"The fine-tuning {each.name} is not complete.", command))
    metrics = pd.DataFrame(read_metrics(run), dtype=float)
    scored = [each for each in series if len(each.scores)]
    return RunResults(run.root.resolve().name, run, manifest, metrics, experiments, scored, unfinished)


def _is_causal(manifest: Manifest | None, record: ExperimentRecord) -> bool:
    if record.released:
        return record.released.objective == "causal"
    return manifest is not None and manifest.recipe["training"].get("objective") == "causal"


def read_steps(run: RunPaths, paths: ExperimentPaths, steps: Sequence[int]) -> pd.DataFrame:
    return read_observations(run, paths, steps, as_categories=True)


def _schedule(run: RunPaths, manifest: Manifest | None, record: ExperimentRecord) -> Schedule:
    if record.released or not manifest:
        return Schedule(chosen_steps(probed_checkpoints(run, record), record), [])
    trend = manifest.recipe["trend"]
    ranges = [trend["early"], trend["late"]] if trend["early"] else []
    return Schedule(chosen_steps(manifest.checkpoint_steps, record), ranges)


def _read_counts(paths: ExperimentPaths) -> pd.DataFrame | None:
    data = read_cooccurrence(paths)
    return pd.read_csv(io.BytesIO(data), dtype=int) if data else None


def analyse(
    name: str,
    record: ExperimentRecord,
    observations: pd.DataFrame,
    schedule: Schedule,
    counts: pd.DataFrame | None,
) -> ExperimentResults:
    """Estimate everything from an experiment's observations, and from its co-occurrence `counts` if any."""
    states = observations.groupby("step")["optimizer_state"].first().astype(str)  # by step
    design = design_of(observations, record.design)
    first, first_update = _at_first_update(observations)
    last = first[(first["step"] == states.index[-1]) & (first["part"] == WHOLE_UPDATE)]
    by_relation = pd.concat(
        estimates(rows, design).assign(relation=relation)
        for relation, rows in last.groupby("relation", observed=True)
    )
    table = pd.concat(estimates(rows, design) for _, rows in observations.groupby("step"))
    table["optimizer_state"] = table["step"].map(states)
    # Each note, and the rows that it applies to. A row gets the first that does.
    notes = {
        _NO_MOMENTS: ((table["step"] == 0) & _has_steps(record))
        & (table["optimizer_state"] == "saved")
        & (table["measure"] != "prior_logp"),
        "too few classes or objects for an interval": table["low"].isna(),
    }
    periods = Periods.of(states.index, schedule.ranges)
    compared_states = " and ".join(states[periods.early + periods.late].unique())
    if counts is None:
        by_cooccurrence = pd.DataFrame(columns=cooccurrence.COLUMNS)
    else:
        by_cooccurrence = cooccurrence.by_cooccurrence(last, design, counts)
    return ExperimentResults(
        name=name,
        record=record,
        design=design,
        schedule=schedule,
        last=last,
        all_estimates=table.assign(note=np.select(list(notes.values()), list(notes), "")),
        first_update=first_update,
        by_relation=by_relation.assign(optimizer_state=states.iloc[-1]),
        cooccurrence=by_cooccurrence.assign(step=states.index[-1], optimizer_state=states.iloc[-1]),
        periods=periods,
        trends=judge(first, design, periods).assign(optimizer_state=compared_states),
        repeated_model=same_model_in_both(first, periods),
    )


def _at_first_update(observations: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The taught items' rows at the first update that was scored after an injection, and its number."""
    taught, _ = taught_and_untaught(observations)
    update = int(taught["update"][taught["last_injection"] > 0].min())
    is_first = taught["update"] == update
    return taught if is_first.all() else taught[is_first], update

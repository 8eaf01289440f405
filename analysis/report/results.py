"""All that a report says of a run, read from its folder and estimated."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.designs.design import Design
from analysis.errors import UserError
from analysis.report.any_design import presentation_of
from analysis.report.content import arrow
from analysis.report.finetuning_results import SeriesResults, load_series
from analysis.report.numbers import Unit
from analysis.report.presentation import Presentation, Quantity
from analysis.stats import cooccurrence
from analysis.stats.estimates import estimates
from analysis.stats.measures import COLLATERAL, MEASURES, SHARE
from analysis.stats.observations import by_learning_rate, design_of, taught_and_untaught
from analysis.stats.trends import Periods, judge, same_model_in_both
from analysis.store.columns import WHOLE_UPDATE
from analysis.store.experiment import (
    Estimator,
    ExperimentRecord,
    ProbedCheckpoint,
)
from analysis.store.manifest import Manifest
from analysis.store.metrics import read_metrics
from analysis.store.parts import read_cooccurrence, read_observations
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.plan import batch_rows
from analysis.store.progress import planned_steps, stages
from analysis.wording.table import ItemRows, read_stored_table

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
    all_trends: pd.DataFrame
    # The other results are at the first rate, and of this update: the first scored after an injection.
    first_update: int
    by_relation: pd.DataFrame  # at the last step
    cooccurrence: pd.DataFrame  # at the last step
    periods: Periods
    repeated_model: tuple[int, int] | None  # an early and a late step that have the same weights
    is_partial: bool = False  # its step is a checkpoint with only some of its trials
    is_causal: bool = False
    items: Sequence[ItemRows] = ()

    @property
    def rate(self) -> float:
        return self.record.learning_rates[0]

    @property
    def is_sweep(self) -> bool:
        return len(self.record.learning_rates) > 1

    @property
    def is_trajectory(self) -> bool:
        return self.record.updates > 1

    @cached_property
    def estimates(self) -> pd.DataFrame:
        table = self.all_estimates
        is_of_one_update = table["measure"].isin([*MEASURES, COLLATERAL, SHARE])
        return table[is_of_one_update & (table["update"] == self.first_update) & self._is_at_rate(table)]

    @cached_property
    def trends(self) -> pd.DataFrame:
        return self.all_trends[self._is_at_rate(self.all_trends)]

    @cached_property
    def by_update(self) -> pd.DataFrame:
        """A trajectory's estimates at the last step."""
        table = self.all_estimates
        return table[(table["step"] == self.last_step) & self._is_at_rate(table)]

    @cached_property
    def by_rate(self) -> pd.DataFrame:
        """A sweep's estimates of whole updates at the last step."""
        table = self.all_estimates[self.all_estimates["step"] == self.last_step]
        return table[(table["update"] == self.first_update) & (table["part"] == WHOLE_UPDATE)]

    def _is_at_rate(self, table: pd.DataFrame) -> pd.Series:
        return table["learning_rate"] == self.rate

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

    @cached_property
    def lead(self) -> Quantity | None:
        """The best subject control, if there is one."""
        found = self.design.lead(set(self.whole[["contrast", "target"]].itertuples(index=False, name=None)))
        return Quantity(*found) if found else None

    @cached_property
    def featured(self) -> Quantity:
        """The lead, or else the primary contrast."""
        contrast = next(
            name for name in [self.design.primary_contrast(), *self.contrasts] if name in self.contrasts
        )
        return self.lead or Quantity(contrast, self.main_target(contrast))

    @cached_property
    def unit(self) -> Unit:
        """For tables: one in which the featured effect can be read."""
        return Unit.fitting(self.at_end(self.featured))

    def at_end(self, quantity: Quantity) -> pd.Series:
        """Its row of estimates at the last step."""
        return self.curve(*quantity).iloc[-1]

    def share(self, quantity: Quantity) -> pd.Series | None:
        """The row of its share at the last step, if it has one there."""
        rows = self.curve(*quantity._replace(measure=SHARE))
        rows = rows[rows["step"] == self.last_step]
        return rows.iloc[0] if len(rows) and quantity.measure == "net_pmi" else None

    def whole_name(self, quantity: Quantity) -> str:
        """What a sentence calls the whole that it is a share of."""
        term, *others = self.design.whole_of(quantity.contrast)
        if others or term.weight != 1:
            return self.presentation.wholes.get(quantity.contrast, "the whole that its design names")
        if self.design.probes[term.probe].text == self.design.arms[term.arm]:
            return "the premise's effect on itself"
        return f'the effect of "{term.arm}" on the probe "{term.probe}"'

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
    manifest = Manifest.find(run)
    experiments = [_load_experiment(paths, manifest) for paths in run.experiments() if paths.started_steps()]
    unfinished = [(str(stage), stage.command) for stage in stages(run) if not stage.is_done]
    metrics = pd.DataFrame(read_metrics(run), dtype=float)
    scored = [each for each in load_series(run) if len(each.scores)]
    return RunResults(run.root.resolve().name, run, manifest, metrics, experiments, scored, unfinished)


def load_last_step(paths: ExperimentPaths) -> ExperimentResults:
    """Of an experiment that is complete at a trained checkpoint."""
    results = (
        _load_experiment(paths, Manifest.find(paths.run), slice(-1, None)) if paths.started_steps() else None
    )
    if not results or results.is_partial or results.is_untrained:
        raise UserError(
            f"The experiment {paths.name} is not complete at any trained checkpoint. "
            f"Run `{paths.resume_command}`."
        )
    return results


def _load_experiment(
    paths: ExperimentPaths, manifest: Manifest | None, of_steps: slice = slice(None)
) -> ExperimentResults:
    record, started = ExperimentRecord.read(paths.record), paths.started_steps()
    record.require_items(paths)
    complete = [step for step in started if not paths.absent_parts(step, record.parts)]
    # A checkpoint with some of its trials has other items, and would put a false bend in every curve.
    observations = read_steps(paths.run, paths, complete[of_steps] or started[-1:])
    schedule = _schedule(paths.run, manifest, record)
    return replace(
        analyse(paths.name, record, observations, schedule, _read_counts(paths)),
        is_partial=not complete,
        is_causal=_is_causal(manifest, record),
        items=read_stored_table(paths.items),
    )


def _is_causal(manifest: Manifest | None, record: ExperimentRecord) -> bool:
    if record.released:
        return record.released.objective == "causal"
    return manifest is not None and manifest.recipe["training"].get("objective") == "causal"


def read_steps(run: RunPaths, paths: ExperimentPaths, steps: Sequence[int]) -> pd.DataFrame:
    return read_observations(run, paths, steps, as_categories=True)


def _schedule(run: RunPaths, manifest: Manifest | None, record: ExperimentRecord) -> Schedule:
    trend = manifest.recipe["trend"] if manifest and not record.released else {}
    ranges = [trend["early"], trend["late"]] if trend.get("early") else []
    return Schedule(planned_steps(run, manifest, record), ranges)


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
    periods = Periods.of(states.index, schedule.ranges)
    at_each_rate, first_update = _at_first_update(observations)
    by_rate = dict(by_learning_rate(at_each_rate))
    first, rate = by_rate[record.learning_rates[0]], record.learning_rates[0]
    trends = (judge(rows, design, periods).assign(learning_rate=each) for each, rows in by_rate.items())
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
        cooccurrence=by_cooccurrence.assign(
            step=states.index[-1], optimizer_state=states.iloc[-1], learning_rate=rate
        ),
        periods=periods,
        all_trends=pd.concat(trends).assign(optimizer_state=compared_states),
        repeated_model=same_model_in_both(first, periods),
    )


def _at_first_update(observations: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The taught items' rows at the first update that was scored after an injection, and its number."""
    taught, _ = taught_and_untaught(observations)
    update = int(taught["update"][taught["last_injection"] > 0].min())
    is_first = taught["update"] == update
    return taught if is_first.all() else taught[is_first], update

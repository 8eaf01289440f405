"""Does an effect change over pre-training? Late checkpoints against early ones."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from analysis.designs.catalogue import DesignLike
from analysis.designs.design import Design
from analysis.stats.estimates import summarize
from analysis.stats.intervals import ALPHA
from analysis.stats.measures import CLUSTER_COLUMNS, MEASURES, measure_rows
from analysis.stats.observations import design_of, taught_and_untaught
from analysis.store.columns import WHOLE_UPDATE

MARGIN_SHARE = 0.05

_SAME_ACROSS_STEPS = ["contrast", "target", "replicate", "trial", "item", "update"]


@dataclass(frozen=True)
class Periods:
    """The steps of the checkpoints that a trend compares."""

    early: list[int]
    late: list[int]

    @classmethod
    def of(cls, steps: Iterable[int], ranges: Sequence[Sequence[int]] = ()) -> Self:
        """The steps in two [first, last] ranges if both hold some, otherwise the first and the last third.

        Step 0 is in neither: with no moments yet, its update is of another kind.
        """
        trained = sorted({int(step) for step in steps} - {0})
        within = [[step for step in trained if first <= step <= last] for first, last in ranges]
        if within and all(within):
            return cls(*within)
        if len(trained) < 2:
            return cls([], [])
        third = max(len(trained) // 3, 1)
        return cls(trained[:third], trained[-third:])


def trends(
    observations: pd.DataFrame, margin: float | None = None, design: DesignLike | None = None
) -> pd.DataFrame:
    """Late minus early for each contrast, target and measure, with an interval and a `verdict`.

    A change is `flat` if its interval lies within `margin` nats: by default 5% of the late direct effect.
    The table is empty if there is nothing to compare, or if an early and a late model are the same.
    It is of whole updates, and has rows for each `update` of a trajectory. `design` is as for `estimates`.
    """
    its_design = design_of(observations, design)
    periods = Periods.of(observations["step"].unique())
    taught, _ = taught_and_untaught(observations)
    by_update = (
        [rows for _, rows in taught.groupby("update")] if "update" in taught and len(taught) else [taught]
    )
    tables = [judge(rows, its_design, periods, margin) for rows in by_update]
    return pd.concat(tables, ignore_index=True).drop(columns="margin")


def judge(
    observations: pd.DataFrame, design: Design, periods: Periods, margin: float | None = None
) -> pd.DataFrame:
    """As `trends` for one update, between the given periods, and with each row's `margin` as a column."""
    if same_model_in_both(observations, periods):
        periods = Periods([], [])  # A model against itself would "stay flat".
    early = _period_means(observations, design, periods.early)
    late = _period_means(observations, design, periods.late)
    changes = late.drop(columns=list(MEASURES)).join(late[list(MEASURES)] - early[list(MEASURES)])
    table = summarize(changes.reset_index(), ["contrast", "target", "update"])
    table["margin"] = _equivalence_margins(table, late.reset_index(), design.direct_contrast(), margin)

    # The primary contrast is one planned test. The other contrasts' main tests are corrected as a family.
    p_values = table.pop("p_value")
    main_targets = {
        name: design.main_target(name, set(rows["target"])) for name, rows in table.groupby("contrast")
    }
    is_main = (table["measure"] == "net_pmi") & (table["target"] == table["contrast"].map(main_targets))
    is_secondary = is_main & (table["contrast"] != design.primary_contrast()) & p_values.notna()
    p_values[is_secondary] = holm(p_values[is_secondary].to_numpy(float))
    is_flat = (table["low"] >= -table["margin"]) & (table["high"] <= table["margin"])
    direction = np.where(table["estimate"] > 0, "improves", "declines")
    table["verdict"] = np.select([is_flat, p_values < ALPHA], ["flat", direction], "inconclusive")
    return table[[*table.columns.drop("update"), "update"]]  # after the released columns


def same_model_in_both(observations: pd.DataFrame, periods: Periods) -> tuple[int, int] | None:
    """An early and a late step whose models have two names and exactly the same priors, if there are any."""
    if "model" not in observations:
        return None
    names, priors = {}, {}
    for step, rows in observations.groupby("step"):
        names[step], priors[step] = rows["model"].iloc[0], np.unique(rows["prior_logp"])
    for early, late in itertools.product(periods.early, periods.late):
        if names[early] != names[late] and np.array_equal(priors[early], priors[late]):
            return early, late
    return None


def _period_means(observations: pd.DataFrame, design: Design, steps: list[int]) -> pd.DataFrame:
    """Each measure row's mean over `steps`. A row that some step lacks is left out, to keep them paired."""
    rows = measure_rows(observations[observations["step"].isin(steps)], design)
    grouped = rows[rows["part"] == WHOLE_UPDATE].groupby(_SAME_ACROSS_STEPS, observed=True)
    means = grouped[CLUSTER_COLUMNS].first().join(grouped[list(MEASURES)].mean())
    return means[grouped.size() == len(steps)]


def _equivalence_margins(
    changes: pd.DataFrame, late: pd.DataFrame, direct: str, nats: float | None
) -> np.ndarray:
    """The largest change that counts as flat for each row of `changes`: a share of the late direct effect.

    A specific effect is held against the direct contrast's specific effect, since the raw one is many times
    larger. `nats` replaces the margin for measures of log-probability, but not for those of rank.
    """

    def share_of_direct(target: str, measure: str) -> float:
        rows = late[(late["contrast"] == direct) & (late["target"] == target)]
        return MARGIN_SHARE * abs(rows.groupby("item")[measure].mean().mean())

    def margins(measure: str) -> np.ndarray:
        is_specific = changes["target"] == "specific"
        return np.where(
            is_specific, share_of_direct("specific", measure), share_of_direct("correct", measure)
        )

    is_of_rank = changes["measure"].isin(["mrr_change", "net_mrr_change"])
    return np.where(is_of_rank, margins("net_mrr_change"), margins("net_pmi") if nats is None else nats)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment for multiple tests: (tests,) p-values in and out, in the same order."""
    order = p_values.argsort()
    tests_left = np.arange(len(p_values), 0, -1)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * tests_left).clip(max=1)
    return adjusted

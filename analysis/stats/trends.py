"""Does an effect change over pre-training? Late checkpoints against early ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from analysis.stats.estimates import summarize
from analysis.stats.intervals import ALPHA
from analysis.stats.measures import (
    CLUSTER_COLUMNS,
    DIRECT_CONTRAST,
    MEASURES,
    PRIMARY_CONTRAST,
    main_target,
    measure_rows,
)

MARGIN_SHARE = 0.05

_ROW = ["contrast", "target", "replicate", "trial", "item"]


@dataclass(frozen=True)
class Periods:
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
        third = max(len(trained) // 3, 1)
        return cls(trained[:third], trained[-third:]) if len(trained) > 1 else cls([], [])


def trends(observations: pd.DataFrame, margin: float | None = None) -> pd.DataFrame:
    """Late minus early for each contrast, target and measure, with an interval and a `verdict`.

    A change is `flat` if its interval lies within `margin` nats: by default 5% of the late direct effect.
    """
    return judge(observations, Periods.of(observations["step"].unique()), margin).drop(columns="margin")


def judge(observations: pd.DataFrame, periods: Periods, margin: float | None = None) -> pd.DataFrame:
    early, late = (_row_means(observations, steps) for steps in (periods.early, periods.late))
    changes = late.drop(columns=list(MEASURES)).join(late[list(MEASURES)] - early[list(MEASURES)])
    table = summarize(changes.reset_index(), ["contrast", "target"])

    late = late.reset_index()
    direct = late[(late["contrast"] == DIRECT_CONTRAST) & (late["target"] == "correct")]
    margins = MARGIN_SHARE * direct.groupby("item")[["net_pmi", "net_mrr_change"]].mean().mean().abs()
    in_ranks = table["measure"].isin(["mrr_change", "net_mrr_change"])
    table["margin"] = np.where(
        in_ranks, margins["net_mrr_change"], margins["net_pmi"] if margin is None else margin
    )

    p_values = table.pop("p_value")
    is_main = (table["measure"] == "net_pmi") & (table["target"] == table["contrast"].map(main_target))
    is_secondary = is_main & (table["contrast"] != PRIMARY_CONTRAST) & p_values.notna()
    p_values[is_secondary] = holm(p_values[is_secondary].to_numpy(float))
    is_flat = (table["low"] >= -table["margin"]) & (table["high"] <= table["margin"])
    direction = np.where(table["estimate"] > 0, "improves", "declines")
    table["verdict"] = np.select([is_flat, p_values < ALPHA], ["flat", direction], "inconclusive")
    return table


def _row_means(observations: pd.DataFrame, steps: list[int]) -> pd.DataFrame:
    """Only rows that every one of the steps has, so that checkpoints stay paired."""
    grouped = measure_rows(observations[observations["step"].isin(steps)]).groupby(_ROW, observed=True)
    means = grouped[CLUSTER_COLUMNS].first().join(grouped[list(MEASURES)].mean())
    return means[grouped.size() == len(steps)]


def holm(p_values: np.ndarray) -> np.ndarray:
    order = p_values.argsort()
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted

"""Estimates with 95% intervals at each checkpoint."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from analysis.stats.intervals import Clusters
from analysis.stats.measures import MEASURES, measure_rows

INTERVAL_COLUMNS = ["estimate", "low", "high", "items"]


def estimates(observations: pd.DataFrame) -> pd.DataFrame:
    """One row for each step, contrast, target and measure: `estimate`, `low`, `high` and `items`.

    `low` and `high` are NaN with fewer than five classes.
    """
    return summarize(measure_rows(observations), ["step", "contrast", "target"]).drop(columns="p_value")


def summarize(rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """From `measure_rows`, a row for each group of `by` and each measure, with its interval and `p_value`."""
    summaries = []
    for key, group in rows.groupby(list(by), observed=True):
        whole_group = Clusters(group)
        for measure in MEASURES:
            values = group[measure].to_numpy()
            is_known = ~np.isnan(values)  # An object of several pieces has no rank.
            if is_known.any():
                clusters = whole_group if is_known.all() else Clusters(group[is_known])
                interval = asdict(clusters.interval(values[is_known]))
                summaries.append({**dict(zip(by, key, strict=True)), "measure": measure, **interval})
    return pd.DataFrame(summaries, columns=[*by, "measure", *INTERVAL_COLUMNS, "p_value"])

"""How priors and net PMI vary with how often an item's words share a sentence in the corpus."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd

from analysis.stats.intervals import Clusters, Interval
from analysis.stats.measures import PRIMARY_CONTRAST, measure_rows

SLOPE, ADJUSTED_SLOPE = "slope", "slope at equal frequency"
COLUMNS = ["pair", "measure", "statistic", "sentences", "estimate", "low", "high", "items"]

_MEASURES = ("prior_logp", "net_pmi")


def by_cooccurrence(observations: pd.DataFrame, counts: pd.DataFrame) -> pd.DataFrame:
    """For the correct sub-statement after the super-statement: means in bins, and slopes."""
    rows = measure_rows(observations)
    rows = rows[(rows["contrast"] == PRIMARY_CONTRAST) & (rows["target"] == "correct")].merge(
        counts, on="item"
    )
    table = [
        {"pair": f"{subject} and object", "measure": measure, **summary}
        for subject in ("member", "category")
        for measure in _MEASURES
        for summary in (_summaries(rows, subject, measure) if len(rows) else ())
    ]
    return pd.DataFrame(table, columns=COLUMNS)


def _summaries(rows: pd.DataFrame, subject: str, measure: str) -> Iterator[dict[str, object]]:
    shared = rows[f"{subject}_with_object"]
    for _, group in rows.groupby(_bins(shared, rows["item"])):
        least, most = shared[group.index].agg(["min", "max"])
        about = {
            "statistic": "mean",
            "sentences": f"{least:,}" if least == most else f"{least:,} to {most:,}",
        }
        yield about | asdict(Clusters(group).interval(group[measure].to_numpy()))
    doublings, *frequencies = (
        np.log2(1 + rows[c].to_numpy()) for c in (shared.name, f"{subject}_count", "object_count")
    )
    for name, held_equal in ((SLOPE, []), (ADJUSTED_SLOPE, frequencies)):
        if interval := slope(rows, rows[measure].to_numpy(), doublings, held_equal):
            yield {"statistic": name, "sentences": "", **asdict(interval)}


def _bins(shared: pd.Series, items: pd.Series) -> np.ndarray:
    """Never, and then thirds of the other items."""
    counts = shared[(shared > 0) & ~items.duplicated()]
    return np.searchsorted([0, *counts.quantile([1 / 3, 2 / 3]).dropna()], shared)


def slope(rows: pd.DataFrame, y: np.ndarray, x: np.ndarray, held_equal: list[np.ndarray]) -> Interval | None:
    """By least squares. A slope is the mean of each row's influence on it, so it gets the same interval.

    Residuals are those of a fit without the row's class, or a large class would hide its own error.
    """
    clusters = Clusters(rows)
    root = np.sqrt(clusters.weights)
    design = np.column_stack([x, np.ones_like(x), *held_equal])

    def fit(columns: np.ndarray, values: np.ndarray, kept: np.ndarray | slice) -> np.ndarray:
        return np.linalg.lstsq((columns * root[:, None])[kept], (values * root)[kept])[0]

    own_part = x - design[:, 1:] @ fit(design[:, 1:], x, slice(None))
    spread = np.average(own_part**2, weights=clusters.weights)
    if spread < 1e-9:
        return None
    residuals, classes = np.empty_like(y), pd.factorize(rows["category"])[0]
    for left_out in (classes == number for number in range(classes.max() + 1)):
        residuals[left_out] = y[left_out] - design[left_out] @ fit(design, y, ~left_out)
    influence = own_part * residuals / spread
    influence -= np.average(influence, weights=clusters.weights)
    return clusters.interval(fit(design, y, slice(None))[0] + influence)

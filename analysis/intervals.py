"""The multi-way cluster jackknife: rows share items, classes, objects and backgrounds."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

FEWEST_CLASSES = 5
ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    """A mean, with a 95% interval and a p-value against 0 that are NaN if there are too few clusters."""

    estimate: float
    items: int
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


class Clusters:
    """The groupings of a set of rows, which serve for every measure of those rows."""

    def __init__(self, rows: pd.DataFrame) -> None:
        item, self._class, self._object, self._background = (
            pd.factorize(rows[column])[0] for column in ("item", "category", "object", "background")
        )
        self._class_and_object = pd.factorize(self._class * len(rows) + self._object)[0]
        rows_of_item = np.bincount(item)
        self._items = len(rows_of_item)
        self._weights = 1 / rows_of_item[item]  # Items weigh equally, however many rows they have.

    def interval(self, values: np.ndarray) -> Interval:
        mean = float(np.average(values, weights=self._weights))
        classes, objects, backgrounds = (g.max() + 1 for g in (self._class, self._object, self._background))
        if classes < FEWEST_CLASSES or objects < 2:
            return Interval(mean, self._items)

        residuals = self._weights * (values - mean)
        by_class, by_object, by_both = (
            self._variance(residuals, groups)
            for groups in (self._class, self._object, self._class_and_object)
        )
        # Each part of the variance, with its degrees of freedom.
        parts = [(max(by_class + by_object - by_both, by_class, by_object), min(classes, objects) - 1)]
        if backgrounds > 1:
            by_row = self._variance(residuals, np.arange(len(values)))
            parts.append((max(self._variance(residuals, self._background) - by_row, 0), backgrounds - 1))
        variance = sum(part for part, _ in parts)
        if variance == 0:
            return Interval(mean, self._items, mean, mean, p_value=float(mean == 0))

        satterthwaite = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
        error = math.sqrt(variance)
        reach = float(special.stdtrit(satterthwaite, 1 - ALPHA / 2)) * error
        p_value = 2 * float(special.stdtr(satterthwaite, -abs(mean) / error))
        return Interval(mean, self._items, mean - reach, mean + reach, p_value)

    def _variance(self, residuals: np.ndarray, groups: np.ndarray) -> float:
        """The leave-one-cluster-out variance of the weighted mean."""
        weight_left = self._items - np.bincount(groups, self._weights)
        shifts = -np.bincount(groups, residuals) / weight_left
        return float((len(shifts) - 1) * shifts.var())

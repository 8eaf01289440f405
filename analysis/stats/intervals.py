"""The multi-way cluster jackknife: rows share items, classes, objects and backgrounds."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from analysis.store.columns import FEWEST_CLASSES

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
    """The groupings of a set of rows, which serve for every measure of those rows.

    Besides item, category, object and background, rows may have an `other_category` that they depend on as
    much as on their own, and a `replicate`: the seed of the run that they are from.
    """

    def __init__(self, rows: pd.DataFrame) -> None:
        item, self._class, self._object, self._background = (
            pd.factorize(rows[column])[0] for column in ("item", "category", "object", "background")
        )
        self._class_and_object = _crossed(self._class, self._object)
        self._replicate = pd.factorize(rows["replicate"])[0] if "replicate" in rows else np.zeros(1, int)
        self._both_classes = None
        if "other_category" in rows and rows["other_category"].notna().all():
            names = np.concatenate(
                [rows[column].to_numpy(object) for column in ("category", "other_category")]
            )
            self._both_classes = pd.factorize(names)[0].reshape(2, -1)
        rows_of_item = np.bincount(item)
        self._items = len(rows_of_item)
        self.weights = 1 / rows_of_item[item]  # Items weigh equally, however many rows they have.

    def interval(self, values: np.ndarray) -> Interval:
        mean = float(np.average(values, weights=self.weights))
        classes, objects, backgrounds = (g.max() + 1 for g in (self._class, self._object, self._background))
        if classes < FEWEST_CLASSES or objects < 2:
            return Interval(mean, self._items)

        residuals = self.weights * (values - mean)
        by_class = self._class_variance(residuals)
        by_object, by_both = (self._variance(residuals, g) for g in (self._object, self._class_and_object))
        # Each part of the variance, with its degrees of freedom.
        freedom = max(min(self._worth(self._class), self._worth(self._object)) - 1, 1)
        parts = [(max(by_class + by_object - by_both, by_class, by_object), freedom)]
        if backgrounds > 1:
            by_row = self._variance(residuals, np.arange(len(values)))
            parts.append((max(self._variance(residuals, self._background) - by_row, 0), backgrounds - 1))
        if self._replicate.any():
            parts.append((self._variance(residuals, self._replicate), self._replicate.max()))
        variance = sum(part for part, _ in parts)
        if variance == 0:
            return Interval(mean, self._items, mean, mean, p_value=float(mean == 0))

        satterthwaite = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
        error = math.sqrt(variance)
        reach = float(special.stdtrit(satterthwaite, 1 - ALPHA / 2)) * error
        p_value = 2 * float(special.stdtr(satterthwaite, -abs(mean) / error))
        return Interval(mean, self._items, mean - reach, mean + reach, p_value)

    def _worth(self, groups: np.ndarray) -> float:
        """Kish's count: how many equal clusters these are worth. A few large ones decide the variance."""
        return float(self._items**2 / np.square(np.bincount(groups, self.weights)).sum())

    def _class_variance(self, residuals: np.ndarray) -> float:
        by_own = self._variance(residuals, self._class)
        if self._both_classes is None:
            return by_own
        # Leaving a class out in either role drops every row twice, so one count of each pair comes off again.
        by_either = self._variance(residuals, *self._both_classes)
        by_pair = self._variance(residuals, _crossed(*np.sort(self._both_classes, axis=0)))
        return max(by_either - by_pair, by_own)

    def _variance(self, residuals: np.ndarray, *roles: np.ndarray) -> float:
        """The leave-one-cluster-out variance of the weighted mean. A row is in a cluster for each role."""
        groups = np.concatenate(roles)
        weight_left = self._items - np.bincount(groups, np.tile(self.weights, len(roles)))
        has_rest = weight_left > 1e-9
        shifts = -np.bincount(groups, np.tile(residuals, len(roles)))[has_rest] / weight_left[has_rest]
        return float((len(shifts) - 1) * shifts.var())


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first * (second.max() + 1) + second)[0]

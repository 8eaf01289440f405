"""Accuracy and its interval, from each example's prediction."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from analysis.stats.intervals import ALPHA, Clusters, Interval

ONE_CLASS_SHARE = 0.99

_FEWEST_TO_FLAG = 10


@dataclass(frozen=True)
class Score:
    """Those of its numbers that need labels are NaN without them."""

    examples: int
    truncated: int
    one_class: bool
    accuracy: float = math.nan
    low: float = math.nan
    high: float = math.nan
    chance: float = math.nan
    loss: float = math.nan

    @classmethod
    def of(cls, predictions: pd.DataFrame) -> Self:
        """With a column `seed`, the mean over seeds, whose interval allows for their variation too."""
        examples = predictions.drop_duplicates("example")
        by_seed = predictions.groupby(_seeds(predictions))["prediction"]
        commonest = by_seed.agg(lambda chosen: chosen.value_counts(normalize=True).max()).max()
        one_class = bool(commonest >= ONE_CLASS_SHARE and len(examples) >= _FEWEST_TO_FLAG)
        score = cls(len(examples), int(examples["truncated"].sum()), one_class)
        if predictions["correct"].isna().any():
            return score
        mean = clustered_mean(predictions, predictions["correct"].to_numpy(float))
        low, high = _wilson(mean, clusters=_cluster_codes(examples).max() + 1)
        chance = float((examples["answers"].map(len) / examples["probabilities"].map(len)).mean())
        loss = float(predictions["loss"].mean())
        return replace(score, accuracy=mean.estimate, low=low, high=high, chance=chance, loss=loss)

    def as_json(self) -> dict[str, Any]:
        return {name: None if math.isnan(value) else value for name, value in asdict(self).items()}


def clustered_mean(predictions: pd.DataFrame, values: np.ndarray) -> Interval:
    """The trials' jackknife, with an example's cluster for its class."""
    clusters = _cluster_codes(predictions)
    groups = {"item": predictions["example"].to_numpy(), "category": clusters, "object": clusters}
    return Clusters(pd.DataFrame(groups).assign(background=0, replicate=_seeds(predictions))).interval(values)


def paired_difference(first: pd.DataFrame, second: pd.DataFrame) -> Interval:
    """First minus second, on the examples and seeds that both have."""
    paired = first.merge(second[["seed", "example", "correct"]], on=["seed", "example"], suffixes=("", "_2"))
    return clustered_mean(paired, paired["correct"].to_numpy(float) - paired["correct_2"].to_numpy(float))


def _seeds(predictions: pd.DataFrame) -> np.ndarray:
    return predictions["seed"].to_numpy() if "seed" in predictions else np.zeros(len(predictions), int)


def _cluster_codes(predictions: pd.DataFrame) -> np.ndarray:
    named = pd.factorize(predictions["cluster"])[0]
    return pd.factorize(np.where(predictions["cluster"] == "", -1 - predictions["example"], named))[0]


def _wilson(mean: Interval, clusters: int) -> tuple[float, float]:
    """Wilson's interval stays within 0 and 1. It is given as many examples as these are worth."""
    if math.isnan(mean.low):
        return math.nan, math.nan
    z, share, reach = float(special.ndtri(1 - ALPHA / 2)), mean.estimate, mean.high - mean.estimate
    worth = min(share * (1 - share) * (z / reach) ** 2, mean.items) if reach > 1e-12 else clusters
    centre = share + z**2 / (2 * worth)
    spread = z * math.sqrt(share * (1 - share) / worth + (z / (2 * worth)) ** 2)
    low, high = ((centre + sign * spread) / (1 + z**2 / worth) for sign in (-1, 1))
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


def percentage(estimate: float, low: float, high: float) -> str:
    interval = "no interval" if math.isnan(low) else f"{100 * low:.1f}, {100 * high:.1f}"
    return f"{estimate:.1%} [{interval}]"


def describe_score(score: Score) -> str:
    flag = "; it predicts one class for everything" if score.one_class else ""
    if math.isnan(score.accuracy):
        return f"{score.examples:,} predictions and no accuracy, for lack of labels{flag}"
    accuracy = percentage(score.accuracy, score.low, score.high)
    return f"accuracy {accuracy}, chance {score.chance:.1%}, loss {score.loss:.3f}{flag}"

"""Peaks, effectivity and retainability, on curves with known answers."""

import numpy as np
import pandas as pd
import pytest

import analysis
from analysis.stats.intervals import Clusters
from tests.analysis.stats.simulate import observe

# Injections at 1 and 11. The last peak is at 12, and a quarter of it goes with each tenfold time.
CURVE = {1: 0.1, 3: 0.4, 10: 0.3, 11: 0.5, 12: 0.8, 13: 0.72, 22: 0.52, 112: 0.32}


def in_trajectories(items, trials, backgrounds):
    item = np.arange(items)
    rows = pd.DataFrame({"item": item, "category": item, "object": item, "trial": item % trials})
    return rows.assign(background=rows["trial"] % backgrounds)


def measures(noise=lambda update: 0, curve=CURVE):
    rows, sizes = in_trajectories(20, 4, 2), np.linspace(0.5, 1.5, 20)
    observations = pd.concat(
        observe(rows, sizes * value + noise(update), premise="taught", hypothesis="same").assign(
            update=update, last_injection=1 if update < 11 else 11
        )
        for update, value in curve.items()
    )
    return analysis.estimates(observations).set_index(["measure", "update"])


def test_the_measures_are_changs():
    found = measures()["estimate"]
    assert found["peak"].to_dict() == pytest.approx({3: 0.4, 12: 0.8})
    assert found["effectivity"].to_dict() == pytest.approx({3: 0.4, 12: 0.5})
    assert found["retainability"].to_dict() == pytest.approx({13: 0.9, 22: 0.65, 112: 0.4})
    assert found["forgetting"].to_dict() == pytest.approx({112: 0.25})


def test_a_peak_is_the_mean_curves_and_lies_within_50_updates():
    def noise(update):
        return np.tile([1, -1], 10) * (-1) ** update

    assert measures(noise, CURVE | {112: 5})["estimate"]["peak"].to_dict() == pytest.approx({3: 0.4, 12: 0.8})


def test_a_peak_that_may_be_0_has_no_share_left():
    found = measures(lambda update: np.tile([30, -30], 10))
    assert found.loc[("peak", 12), "low"] < 0
    assert "retainability" not in found.index


@pytest.mark.parametrize(("trials", "backgrounds"), [(10, 1), (10, 5), (20, 2)])
def test_intervals_cover_91_to_98_percent_where_trajectories_drift(trials, backgrounds):
    random, rows = np.random.default_rng(0), in_trajectories(100, trials, backgrounds).assign(update=20)
    clusters, of_mean, of_share = Clusters(rows), [], []
    for _ in range(1000):
        peak = 1 + 0.4 * random.normal(size=100) + 0.1 * random.normal(size=trials)[rows["trial"]]
        left = 0.5 * peak + 0.3 * random.normal(size=100) + 0.3 * random.normal(size=trials)[rows["trial"]]
        mean, share = clusters.interval(left), clusters.ratio(left, peak)
        of_mean.append(mean.low < 0.5 < mean.high)
        of_share.append(share is None or share.low < 0.5 < share.high)
    print(np.mean(of_mean), np.mean(of_share))
    assert 0.91 <= np.mean(of_mean) <= 0.98
    assert 0.91 <= np.mean(of_share) <= 0.98

"""A pilot's forecast of a larger experiment's interval, against that experiment."""

import numpy as np
import pandas as pd
import pytest

from analysis.stats.intervals import Clusters
from analysis.stats.planning import Pilot, Size
from tests.analysis.stats.simulate import noise

SPREADS = {"category": 0.3, "item": 0.6, "background": 0.1}
PILOT = Size(groups=40, items=160, repeats=2, backgrounds=8)


def experiment(random, size):
    item, repeat = np.divmod(np.arange(size.items * size.repeats), size.repeats)
    background = (random.permutation(size.items)[item] + repeat) % size.backgrounds
    rows = pd.DataFrame(
        {"item": item, "category": item % size.groups, "object": item, "background": background}
    )
    return rows.assign(net_pmi=noise(random, rows, **SPREADS))


def width_of(rows):
    interval = Clusters(rows).interval(rows["net_pmi"].to_numpy())
    return interval.high - interval.low


def test_a_pilot_foretells_its_own_width():
    rows = experiment(np.random.default_rng(0), PILOT)
    assert Pilot.of(rows).size == PILOT
    assert Pilot.of(rows).width(PILOT) == pytest.approx(width_of(rows))


def test_the_components_are_those_that_were_planted():
    random, size = np.random.default_rng(0), Size(groups=200, items=1600, repeats=3, backgrounds=40)
    pilots = pd.DataFrame([vars(Pilot.of(experiment(random, size))) for _ in range(20)])
    planted = {
        "of_groups": 0.3**2 * (1 / 200 - 1 / 1600),
        "of_items": (0.3**2 + 0.6**2) / 1600,
        "of_repeats": 1 / 4800,
        "of_backgrounds": 0.1**2 / 40,
    }
    assert pilots[list(planted)].mean().to_dict() == pytest.approx(planted, rel=0.3)


@pytest.mark.parametrize(
    "size",
    [Size(160, 640, 2, 8), Size(40, 640, 2, 8), Size(40, 160, 8, 8), Size(160, 640, 1, 32)],
    ids=["groups", "items", "repeats", "a mixture"],
)
def test_a_pilot_foretells_what_more_of_each_gives(size):
    random = np.random.default_rng(0)
    foretold = np.median([Pilot.of(experiment(random, PILOT)).width(size) for _ in range(60)])
    assert foretold == pytest.approx(
        np.median([width_of(experiment(random, size)) for _ in range(60)]), rel=0.15
    )

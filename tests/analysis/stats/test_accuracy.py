import numpy as np
import pandas as pd
import pytest
import scipy.stats

from analysis.stats.accuracy import Score, paired_difference


def predictions(correct, cluster="", seed=0):
    return pd.DataFrame({"correct": correct}).assign(
        example=range(len(correct)),
        cluster=cluster,
        seed=seed,
        prediction=np.arange(len(correct)) % 4,
        answers=[[0]] * len(correct),
        probabilities=[[0.25] * 4] * len(correct),
        loss=1.0,
        truncated=False,
    )


@pytest.mark.parametrize("right", [0, 7, 200, 300])
def test_independent_examples_get_wilsons_interval(right):
    score = Score.of(predictions(np.arange(300) < right))
    wanted = scipy.stats.binomtest(right, 300).proportion_ci(method="wilson")
    assert (score.low, score.high) == pytest.approx((wanted.low, wanted.high), abs=5e-4)


@pytest.mark.parametrize("seeds", [1, 4])
def test_intervals_cover_with_uneven_videos_and_seeds(seeds):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        video = random.choice(60, 400, p=random.dirichlet(np.ones(60)))
        skill = 0.6 + random.uniform(-0.3, 0.3, 60)[video]
        luck = random.uniform(-0.1, 0.1, seeds) * (seeds > 1)
        runs = [predictions(random.random(400) < skill + luck[s], video.astype(str), s) for s in range(seeds)]
        score = Score.of(pd.concat(runs))
        covered.append(score.low <= 0.6 <= score.high)
    assert 0.92 <= np.mean(covered) <= 0.985


def test_a_difference_is_paired():
    first = np.random.default_rng(0).random(200) < 0.5
    second = first & (np.arange(200) % 10 > 0)
    found = paired_difference(predictions(first), predictions(second))
    wanted = scipy.stats.ttest_rel(first.astype(float), second.astype(float)).confidence_interval()
    assert (found.low, found.high) == pytest.approx((wanted.low, wanted.high))


def test_one_class_for_everything_is_flagged():
    rows = predictions(np.arange(40) % 2 == 0)
    assert not Score.of(rows).one_class
    assert Score.of(rows.assign(prediction=1)).one_class

"""Scores as rows of the observations table."""

import math
from collections.abc import Iterator
from typing import Any

from analysis.store.columns import MOMENTS
from dsprobe.intervene.encoding import Script
from dsprobe.intervene.trial import TrialScores


def trial_rows(script: Script, scores: TrialScores) -> Iterator[dict[str, Any]]:
    for premise, posterior in scores.posteriors.items():
        columns = {}
        for moment, found in zip(MOMENTS, (scores.prior, scores.sham, posterior), strict=True):
            columns[f"{moment}_logp"] = found.logp.tolist()
            columns[f"{moment}_rank"] = [None if math.isnan(rank) else rank for rank in found.rank.tolist()]
        for row, asked in enumerate(script.asked):
            yield {"premise": premise, **asked, **{name: values[row] for name, values in columns.items()}}

"""Scores as rows of the observations table."""

import math
from collections.abc import Iterator
from typing import Any

from analysis.store.columns import SCORING_POINTS
from dsprobe.intervene.encoding import EncodedTrial
from dsprobe.intervene.trial import TrialScores


def trial_rows(encoded: EncodedTrial, scores: TrialScores) -> Iterator[dict[str, Any]]:
    for premise, posterior in scores.posteriors.items():
        columns = {}
        for point, found in zip(SCORING_POINTS, (scores.prior, scores.sham, posterior), strict=True):
            columns[f"{point}_logp"] = found.logp.tolist()
            columns[f"{point}_rank"] = [None if math.isnan(rank) else rank for rank in found.rank.tolist()]
        for row, statement in enumerate(encoded.statements):
            yield {"premise": premise, **statement, **{name: values[row] for name, values in columns.items()}}

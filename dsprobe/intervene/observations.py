"""Scores as rows of the observations table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from analysis.schema import KINDS, MOMENTS, TARGETS
from dsprobe.facts.items import Item
from dsprobe.facts.wording import Statement
from dsprobe.intervene.plan import Trial
from dsprobe.intervene.trial import TrialScores


def trial_rows(
    trial: Trial, scores: TrialScores, items: Sequence[Item], statements: Sequence[Mapping[str, Statement]]
) -> Iterator[dict[str, Any]]:
    for premise, posterior in scores.posteriors.items():
        by_moment = dict(zip(MOMENTS, (scores.prior, scores.sham, posterior), strict=True))
        for row, (hypothesis, number) in enumerate(product(KINDS, trial.items)):
            statement = statements[number][hypothesis]
            for column, target in enumerate(TARGETS):
                yield {
                    "trial": trial.number,
                    "background": trial.background,
                    "item": number,
                    "category": items[number].category,
                    "relation": items[number].relation,
                    "premise": premise,
                    "hypothesis": hypothesis,
                    "target": target,
                    "prompt": statement.prompt,
                    "object": getattr(statement, target),
                    **{f"{moment}_logp": found.logp[row, column] for moment, found in by_moment.items()},
                    **{f"{moment}_rank": found.rank[row, column] for moment, found in by_moment.items()},
                }

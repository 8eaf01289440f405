"""Scores as rows of the observations table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from analysis.atomic import replacing
from analysis.schema import FORMAT_VERSION, KINDS, MOMENTS, OBSERVATION_COLUMNS, TARGETS
from dsprobe.facts.items import Item
from dsprobe.facts.wording import Statement
from dsprobe.intervene.plan import Trial
from dsprobe.intervene.trial import TrialScores

_SCHEMA = pa.schema(OBSERVATION_COLUMNS.items(), metadata={"format_version": str(FORMAT_VERSION)})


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


def write_part(path: Path, rows: Iterable[dict[str, Any]], model: str, step: int) -> None:
    probed = {"model": model, "step": step, "optimizer_state": "saved"}
    with replacing(path) as draft:
        table = pa.Table.from_pylist([probed | row for row in rows], _SCHEMA)
        pq.write_table(table, draft, compression="zstd", write_page_checksum=True)

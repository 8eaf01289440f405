"""Observations as measures: a row for each trial, item, contrast and target, paired differences included."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import UserError
from analysis.store.columns import (
    KINDS,
    SCORING_POINTS,
    TARGETS,
    TRANSFER_HYPOTHESES,
    TRANSFER_PREMISES,
    VALIDITY_PREMISE,
)

MEASURES = ("prior_logp", "posterior_logp", "pmi", "net_pmi", "mrr_change", "net_mrr_change")
TARGETS_AND_GAP = (*TARGETS, "gap")
PAIRS = tuple(f"{premise}>{hypothesis}" for premise in KINDS for hypothesis in KINDS)
PRIMARY_CONTRAST, DIRECT_CONTRAST = "super>sub", "super>super"
VALIDITY, TRANSFER = "validity", "transfer"
CONTRASTS = (*PAIRS, VALIDITY, TRANSFER)
CLUSTER_COLUMNS = ["background", "category", "object", "other_category"]

_ROW = ["step", "trial", "item"]
_LOG_PROBABILITIES = [f"{point}_logp" for point in SCORING_POINTS]
_RANKS = [f"{point}_rank" for point in SCORING_POINTS]
_DESIGN = [*_ROW, "premise", "hypothesis", "target", "background", "category", "object"]
NEEDED_COLUMNS = [*_DESIGN, *_LOG_PROBABILITIES, *_RANKS]

# Each contrast as a weighted sum over (premise, hypothesis), within one trial and item.
(_NOVEL, _NOVEL_OTHER), (_MEMBER, _OUTSIDER) = TRANSFER_PREMISES, TRANSFER_HYPOTHESES
_TERMS: dict[str, list[tuple[float, str, str]]] = {
    **{f"{premise}>{hypothesis}": [(1, premise, hypothesis)] for premise in KINDS for hypothesis in KINDS},
    VALIDITY: [(1, "super", "sub"), (-1, VALIDITY_PREMISE, "sub")],
    TRANSFER: [
        (0.5, _NOVEL, _MEMBER),
        (-0.5, _NOVEL, _OUTSIDER),
        (0.5, _NOVEL_OTHER, _OUTSIDER),
        (-0.5, _NOVEL_OTHER, _MEMBER),
    ],
}
_TARGET_SIGNS = {"correct": {"correct": 1}, "control": {"control": 1}, "gap": {"correct": 1, "control": -1}}


def measure_rows(observations: pd.DataFrame) -> pd.DataFrame:
    """A difference takes its clusters from its first term, which for a gap is the correct object's row."""
    _check(observations)
    prior, sham, posterior = (observations[column].astype(float) for column in _LOG_PROBABILITIES)
    prior_rr, sham_rr, posterior_rr = (1 / observations[column].astype(float) for column in _RANKS)
    rows = observations[_DESIGN].assign(
        other_category=observations.get("other_category"),
        replicate=observations.get("replicate", 0),
        prior_logp=prior,
        posterior_logp=posterior,
        pmi=posterior - prior,
        net_pmi=posterior - sham,
        mrr_change=posterior_rr - prior_rr,
        net_mrr_change=posterior_rr - sham_rr,
    )
    values = rows[list(MEASURES)].to_numpy()
    row_numbers = rows.groupby(["replicate", *_ROW]).ngroup().to_numpy()
    cells = rows.groupby(["premise", "hypothesis", "target"], observed=True).indices
    nowhere = np.empty(0, int)

    firsts, contrasts, targets = [], [], []
    totals: list[Any] = []
    for contrast, terms in enumerate(_TERMS.values()):
        for target, signs in enumerate(_TARGET_SIGNS.values()):
            weighted = [
                (sign * weight, cells.get((premise, hypothesis, scored), nowhere))
                for scored, sign in signs.items()
                for weight, premise, hypothesis in terms
            ]
            weights, places = zip(*weighted, strict=True)
            aligned = _align(places, row_numbers)
            firsts.append(aligned[0])
            totals.append(sum(weight * values[each] for weight, each in zip(weights, aligned, strict=True)))
            contrasts.append(np.full(len(aligned[0]), contrast))
            targets.append(np.full(len(aligned[0]), target))
    table = rows[["replicate", *_ROW, *CLUSTER_COLUMNS]].take(np.concatenate(firsts)).reset_index(drop=True)
    return table.assign(
        **dict(zip(MEASURES, np.concatenate(totals).T, strict=True)),
        contrast=pd.Categorical.from_codes(np.concatenate(contrasts), CONTRASTS),
        target=pd.Categorical.from_codes(np.concatenate(targets), TARGETS_AND_GAP),
    )


def main_target(contrast: str) -> str:
    """Validity and transfer control the subject, so they need no control object."""
    return "gap" if contrast in PAIRS else "correct"


def _align(places: Sequence[np.ndarray], row_numbers: np.ndarray) -> list[np.ndarray]:
    """Each term's places, for the rows that every term has, in one order."""
    shared = reduce(np.intersect1d, (row_numbers[each] for each in places))
    return [each[np.intersect1d(row_numbers[each], shared, return_indices=True)[1]] for each in places]


def _check(observations: pd.DataFrame) -> None:
    if missing := [column for column in NEEDED_COLUMNS if column not in observations]:
        raise UserError(f"The observations have no column {missing[0]}. docs/formats.md lists the columns.")
    if observations[_DESIGN].isna().to_numpy().any():
        raise UserError("Some observations do not say their step, trial, item, class or object. Mend them.")
    if not np.isfinite(observations[_LOG_PROBABILITIES].to_numpy(float)).all():
        raise UserError("Some observations have no finite log-probability. Make them again.")
    key = [*_ROW, "premise", "hypothesis", "target", *({"replicate"} & set(observations))]
    if observations.duplicated(key).any():
        raise UserError("Some observations occur twice. Analyse one experiment of one run at a time.")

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

_ITEM_IN_TRIAL = ["step", "trial", "item"]
_LOG_PROBABILITIES = [f"{point}_logp" for point in SCORING_POINTS]
_RANKS = [f"{point}_rank" for point in SCORING_POINTS]
_DESIGN = [*_ITEM_IN_TRIAL, "premise", "hypothesis", "target", "background", "category", "object"]
NEEDED_COLUMNS = [*_DESIGN, *_LOG_PROBABILITIES, *_RANKS]

_NOVEL, _NOVEL_OTHER = TRANSFER_PREMISES
_MEMBER, _OUTSIDER = TRANSFER_HYPOTHESES
# Each contrast as a sum of (weight, premise, hypothesis), within one trial and item.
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
    """A row for each replicate, step, trial, item, contrast and target, with its measures and clusters.

    A contrast has a row only where all of its terms were observed. It takes its clusters from its first term,
    which for a gap is the correct object's observation.
    """
    _check(observations)
    rows = _with_measures(observations)
    values = rows[list(MEASURES)].to_numpy()  # (observations, measures)
    pairing_keys = rows.groupby(["replicate", *_ITEM_IN_TRIAL]).ngroup().to_numpy()
    indices_of_cell = rows.groupby(["premise", "hypothesis", "target"], observed=True).indices
    unobserved = np.empty(0, int)

    first_terms, contrast_codes, target_codes = [], [], []
    totals: list[Any] = []
    for contrast_code, terms in enumerate(_TERMS.values()):
        for target_code, signs in enumerate(_TARGET_SIGNS.values()):
            weights, indices = [], []
            for scored_object, sign in signs.items():
                for weight, premise, hypothesis in terms:
                    weights.append(sign * weight)
                    indices.append(indices_of_cell.get((premise, hypothesis, scored_object), unobserved))
            paired = _pair(indices, pairing_keys)
            first_terms.append(paired[0])
            totals.append(sum(weight * values[term] for weight, term in zip(weights, paired, strict=True)))
            contrast_codes.append(np.full(len(paired[0]), contrast_code))
            target_codes.append(np.full(len(paired[0]), target_code))
    labels = rows[["replicate", *_ITEM_IN_TRIAL, *CLUSTER_COLUMNS]]
    table = labels.take(np.concatenate(first_terms)).reset_index(drop=True)
    return table.assign(
        **dict(zip(MEASURES, np.concatenate(totals).T, strict=True)),
        contrast=pd.Categorical.from_codes(np.concatenate(contrast_codes), CONTRASTS),
        target=pd.Categorical.from_codes(np.concatenate(target_codes), TARGETS_AND_GAP),
    )


def main_target(contrast: str) -> str:
    """The target that a contrast is judged by. Validity and transfer control the subject, so need no gap."""
    return "gap" if contrast in PAIRS else "correct"


def _with_measures(observations: pd.DataFrame) -> pd.DataFrame:
    """Each observation's own measures. A net one is taken against the sham update, not against the prior."""
    prior, sham, posterior = (observations[column].astype(float) for column in _LOG_PROBABILITIES)
    prior_mrr, sham_mrr, posterior_mrr = (1 / observations[column].astype(float) for column in _RANKS)
    return observations[_DESIGN].assign(
        other_category=observations.get("other_category"),
        replicate=observations.get("replicate", 0),
        prior_logp=prior,
        posterior_logp=posterior,
        pmi=posterior - prior,
        net_pmi=posterior - sham,
        mrr_change=posterior_mrr - prior_mrr,
        net_mrr_change=posterior_mrr - sham_mrr,
    )


def _pair(indices_of_terms: Sequence[np.ndarray], pairing_keys: np.ndarray) -> list[np.ndarray]:
    """Each term's observation indices, narrowed to the keys that every term has and sorted by key."""
    shared_keys = reduce(np.intersect1d, [pairing_keys[indices] for indices in indices_of_terms])
    paired = []
    for indices in indices_of_terms:
        _, positions, _ = np.intersect1d(pairing_keys[indices], shared_keys, return_indices=True)
        paired.append(indices[positions])
    return paired


def _check(observations: pd.DataFrame) -> None:
    missing = [column for column in NEEDED_COLUMNS if column not in observations]
    if missing:
        raise UserError(f"The observations have no column {missing[0]}. docs/formats.md lists the columns.")
    if observations[_DESIGN].isna().to_numpy().any():
        raise UserError("Some observations do not say their step, trial, item, class or object. Mend them.")
    if not np.isfinite(observations[_LOG_PROBABILITIES].to_numpy(float)).all():
        raise UserError("Some observations have no finite log-probability. Make them again.")
    key = [*_ITEM_IN_TRIAL, "premise", "hypothesis", "target"]
    if "replicate" in observations:
        key.append("replicate")
    if observations.duplicated(key).any():
        raise UserError("Some observations occur twice. Analyse one experiment of one run at a time.")

"""Observations as measures: one row for each trial, item, contrast and target, the paired gap included."""

import numpy as np
import pandas as pd

from analysis.schema import KINDS, MOMENTS, TARGETS, ResultsError

MEASURES = ("prior_logp", "posterior_logp", "pmi", "net_pmi", "mrr_change", "net_mrr_change")
TARGETS_AND_GAP = (*TARGETS, "gap")
CONTRASTS = tuple(f"{premise}>{hypothesis}" for premise in KINDS for hypothesis in KINDS)
PRIMARY_CONTRAST = "super>sub"
DIRECT_CONTRAST = "super>super"

_ROW_KEY = ["step", "premise", "hypothesis", "trial", "item"]
_CLUSTERS = ["background", "category", "object"]
_LOG_PROBABILITIES = [f"{moment}_logp" for moment in MOMENTS]
_RANKS = [f"{moment}_rank" for moment in MOMENTS]
NEEDED_COLUMNS = [*_ROW_KEY, *_CLUSTERS, "target", *_LOG_PROBABILITIES, *_RANKS]


def measure_rows(observations: pd.DataFrame) -> pd.DataFrame:
    """A gap takes its clusters from the correct object's row."""
    _check(observations)
    observations = observations[observations["premise"].isin(KINDS) & observations["hypothesis"].isin(KINDS)]
    prior, sham, posterior = (observations[column].astype(float) for column in _LOG_PROBABILITIES)
    prior_rr, sham_rr, posterior_rr = (1 / observations[column].astype(float) for column in _RANKS)
    rows = observations[[*_ROW_KEY, *_CLUSTERS, "target"]].assign(
        prior_logp=prior,
        posterior_logp=posterior,
        pmi=posterior - prior,
        net_pmi=posterior - sham,
        mrr_change=posterior_rr - prior_rr,
        net_mrr_change=posterior_rr - sham_rr,
    )

    correct, control = (rows[rows["target"] == target] for target in TARGETS)
    gaps = correct.merge(control[[*_ROW_KEY, *MEASURES]], on=_ROW_KEY, suffixes=("", "_of_control"))
    for measure in MEASURES:
        gaps[measure] -= gaps.pop(f"{measure}_of_control")

    rows = pd.concat([correct, control, gaps.assign(target="gap")], ignore_index=True)
    premise, hypothesis = (
        pd.Index(KINDS).get_indexer(rows.pop(column)) for column in ("premise", "hypothesis")
    )
    return rows.assign(
        contrast=pd.Categorical.from_codes(premise * len(KINDS) + hypothesis, CONTRASTS),
        target=pd.Categorical(rows["target"], TARGETS_AND_GAP),
    )


def _check(observations: pd.DataFrame) -> None:
    if missing := [column for column in NEEDED_COLUMNS if column not in observations]:
        raise ResultsError(
            f"The observations have no column {missing[0]}. docs/formats.md lists the columns."
        )
    if observations[[*_ROW_KEY, *_CLUSTERS, "target"]].isna().to_numpy().any():
        raise ResultsError(
            "Some observations do not say their step, trial, item, class or object. Mend them."
        )
    if not np.isfinite(observations[_LOG_PROBABILITIES].to_numpy(float)).all():
        raise ResultsError("Some observations have no finite log-probability. Make them again.")
    if observations.duplicated([*_ROW_KEY, "target"]).any():
        raise ResultsError("Some observations occur twice. Analyse one experiment of one run at a time.")

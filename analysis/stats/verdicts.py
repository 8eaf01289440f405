"""The verdict on an effect's level: is it there, and is it large enough to matter?"""

from typing import Literal

import pandas as pd

LevelVerdict = Literal["positive", "negative", "negligible", "inconclusive"]

NEGLIGIBLE_SHARE = 0.01
_FP32_ROUNDING = 1e-6  # of a log-probability


def level_verdict(effect: pd.Series, share: pd.Series | None = None) -> LevelVerdict:
    """From rows with `estimate`, `low` and `high`. Size comes first: enough trials give any effect a sign."""
    if share is not None and share["low"] >= -NEGLIGIBLE_SHARE and share["high"] <= NEGLIGIBLE_SHARE:
        return "negligible"
    if abs(effect["estimate"]) <= _FP32_ROUNDING:
        return "inconclusive"
    if effect["low"] > 0:
        return "positive"
    return "negative" if effect["high"] < 0 else "inconclusive"

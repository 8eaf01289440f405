"""Stored work goes on only under the settings that it was started with."""

from collections.abc import Mapping
from typing import Any

from dsprobe.settings.dotted import flatten


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """One phrase for each setting that differs between two nested dictionaries."""
    old, new = flatten(stored), flatten(wanted)
    return [
        f"{key} was {old.get(key)}, now {new.get(key)}" for key in old | new if old.get(key) != new.get(key)
    ]

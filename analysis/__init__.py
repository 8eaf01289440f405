"""Observations in; estimates, trends, figures and the report out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.estimation import estimates
    from analysis.verdicts import trends

__all__ = ["estimates", "trends"]

_HOMES = {"estimates": "analysis.estimation", "trends": "analysis.verdicts"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading `analysis.schema` does not load pandas and scipy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'analysis' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

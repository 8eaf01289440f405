"""Shows how a language model acquires knowledge while it pre-trains."""

from typing import TYPE_CHECKING, Any

from analysis.errors import UserError

if TYPE_CHECKING:
    from dsprobe.api import probe

__all__ = ["UserError", "probe"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `dsprobe --help` does not load torch."""
    if name != "probe":
        raise AttributeError(f"module 'dsprobe' has no attribute {name!r}")
    from dsprobe.api import probe

    return probe

"""Seconds saved in a process that answers one question and ends."""

import atexit
import gc
import os
import sys
from pathlib import Path

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def tune_for_a_short_life() -> None:
    """Fewer page faults and fewer full collections. A program that has imported torch is left as it is."""
    if "torch" in sys.modules:
        return
    if _HUGE_PAGES.exists():  # Elsewhere torch would warn.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # A full collection walks every object that torch and transformers import, and so does the one at exit.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 10_000)
    atexit.register(gc.freeze)

"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message gives the cause and the fix, and is shown without a trace."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or all of them."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."

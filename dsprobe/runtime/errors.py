"""The errors that users are meant to see."""

import os
import re

from analysis.errors import UserError, suggest

__all__ = ["UserError", "explain", "first_line", "suggest"]


def explain(error: Exception) -> str | None:
    """The message to show for bad input or a failing disk. None for any other error, which is a bug."""
    if isinstance(error, UserError):
        return str(error)
    number = _system_error_number(error)
    if not number:
        return None
    file = getattr(error, "filename", None) or "A file"
    return (
        f"{file} could not be written or read: {os.strerror(number)}. "
        "What was saved is whole. Make room or give access, and run the same command again."
    )


def _system_error_number(error: Exception) -> int | None:
    if isinstance(error, OSError):
        return error.errno
    # Libraries written in Rust only put the number in their message.
    in_message = re.search(r"\(os error (\d+)\)", str(error))
    return int(in_message[1]) if in_message else None


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")

"""Printing to any terminal."""

import io
import sys


def escape_what_cannot_be_printed() -> None:
    """A minus sign or a user's word must not end a finished run in an ASCII locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

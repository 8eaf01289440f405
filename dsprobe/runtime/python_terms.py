"""Messages are written for the command line. This rewords them for a caller in Python."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

_ASSIGNMENT = re.compile(r"--set ('[\w.]+=[^']*'|[\w.]+=[\w./-]*\w)")
_COMMAND = re.compile(r"(`dsprobe [^`]*`)")
_NEW_EXPERIMENT = re.compile(r"`dsprobe intervene [^`]*--name NAME`")
_ARGUMENTS = {
    "--set": "settings",
    "--model": "model=",
    "--facts": "facts=",
    "--design": "the setting facts.design",
    "--templates": "the setting facts.templates",
    "--corpus": "corpus=",
    "--run": "run=",
    "--name": "run=",  # A call has one experiment, so another one takes another folder.
}
_FLAG = re.compile(rf"(?<![\w/-])(?:{'|'.join(_ARGUMENTS)})(?![\w/-])")


@dataclass(frozen=True)
class PythonTerms:
    """What one call has put in temporary files, which its caller has never heard of."""

    table_file: Path  # holds the DataFrame of facts, if one was given, with a line for each row
    row_labels: Sequence[object]  # that DataFrame's index
    temporary_run: Path

    def reword(self, message: str) -> str:
        """Arguments in place of flags, and no temporary path. A whole command stays one for the shell."""
        message = _NEW_EXPERIMENT.sub("a call with another run=", message)
        # Splitting puts the commands at the odd places.
        return "".join(
            self._in_command(part) if place % 2 else with_arguments(self._in_prose(part))
            for place, part in enumerate(_COMMAND.split(message))
        )

    def _in_command(self, command: str) -> str:
        table_file = shlex.quote(str(self.table_file))
        if table_file not in command:
            return command
        return f"With the DataFrame saved as facts.csv, {command.replace(table_file, 'facts.csv')}"

    def _in_prose(self, text: str) -> str:
        if str(self.table_file) in text:
            before_a_line = rf"{re.escape(str(self.table_file))}, |duplicate of "
            text = re.sub(rf"({before_a_line})line (\d+)", self._as_row, text)
            text = text.replace(str(self.table_file), "the DataFrame")
        return text.replace(str(self.temporary_run), "the temporary run")

    def _as_row(self, found: re.Match[str]) -> str:
        """A row by its label, as pandas prints it."""
        return f"{found[1]}row {self.row_labels[int(found[2]) - 1]}"


def with_arguments(text: str) -> str:
    text = _ASSIGNMENT.sub(_as_settings, text)
    return _FLAG.sub(lambda flag: _ARGUMENTS[flag[0]], text)


def _as_settings(found: re.Match[str]) -> str:
    """`--set a.b=false` as `settings={'a.b': False}`. An assignment in quotes holds a sentence."""
    name, _, value = found[1].strip("'").partition("=")
    settings = {name: value if found[1].startswith("'") else yaml.safe_load(value)}
    return f"settings={settings}"

"""Streaming one column of a CSV or TSV file. Cells stay text: "null" or "007" is a document as it stands."""

import csv
import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from dsprobe.inputs.text import LONGEST_LINE, kind_of, read_lines, read_opening
from dsprobe.runtime.errors import UserError, first_line

_DELIMITERS = ",\t;|"
_LINES_ABOVE_A_HEADER = 30


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    text_column: int


def _csv_header(path: Path, field: str) -> _Header | None:
    """The first of the opening lines to name `field`, in any case. A title may stand above it."""
    # A table of one column shows no delimiter, and then has the one of its ending.
    delimiters = "\t" + _DELIMITERS if kind_of(path) == ".tsv" else _DELIMITERS
    wanted = field.strip().casefold()
    with closing(read_lines(path)) as lines:
        for number, line, _ in itertools.islice(lines, _LINES_ABOVE_A_HEADER):
            for delimiter in delimiters:
                cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
                names = [cell.strip().casefold() for cell in cells]
                if names.count(wanted) > 1:
                    raise UserError(f"{path}, line {number}, has the column {field!r} twice. Keep one.")
                if wanted in names:
                    return _Header(number, delimiter, names, names.index(wanted))
    return None


def has_text_column(path: Path, field: str) -> bool:
    return _csv_header(path, field) is not None


def read_column(path: Path, field: str) -> Iterator[tuple[int, dict[str, str], int]]:
    """Yield (line number, {field: cell}, bytes of the file read so far) for each row that is not blank."""
    header = _csv_header(path, field)
    if header is None:
        if opening := read_opening(path):
            raise UserError(
                f"{path} has no column {field!r}: its first line is {opening.splitlines()[0]!r:.100}. "
                "Give it a header, or name the column with the text in --set corpus.text_field=NAME."
            )
        return
    for number, cells, position in _csv_rows(path, header):
        is_blank = not any(cell.strip() for cell in cells)
        repeats_header = [cell.strip().casefold() for cell in cells] == header.names  # as joined files do
        if is_blank or repeats_header:
            continue
        if any(cell.strip() for cell in cells[len(header.names) :]) or len(cells) <= header.text_column:
            raise UserError(
                f"{path}, line {number}, has {len(cells)} cells, and its header {len(header.names)}. "
                f"Put text that holds {header.delimiter!r} or a line break in quotation marks."
            )
        yield number, {field: cells[header.text_column]}, position


def _csv_rows(path: Path, header: _Header) -> Iterator[tuple[int, list[str], int]]:
    """(first line's number, cells, bytes read so far) for each row under the header."""
    position = 0

    def body() -> Iterator[str]:
        nonlocal position
        for _, line, position in itertools.islice(read_lines(path), header.line, None):  # noqa: B007
            yield line

    reader = csv.reader(body(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        number = header.line + reader.line_num + 1
        usual_limit = csv.field_size_limit(LONGEST_LINE)  # It is the whole process's.
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UserError(
                f"{path}, line {number}, has a quotation mark out of place ({first_line(error)}). "
                'Put the whole cell in quotation marks, and write each one inside it as "".'
            ) from error
        finally:
            csv.field_size_limit(usual_limit)
        if cells is None:
            return
        yield number, cells, position

"""Users' tables as people save them: CSV, TSV, xlsx, JSON, JSON Lines and Parquet. Text stays text."""

import codecs
import csv
import difflib
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.store.spreadsheet import unguarded
from dsprobe.inputs.text import is_text, kind_of, read_bytes, read_json_lines, read_parquet_rows, read_text
from dsprobe.runtime.errors import UserError, first_line

MOST_ROWS = 2_000_000

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_A_HEADER = 30
_LINE_BREAK = re.compile("[\r\n]")

# Rows of cells, each with its number as an editor or a spreadsheet shows it.
_Grid = Iterator[tuple[int, list[Any]]]


@dataclass(frozen=True)
class Row:
    """Cells by column name, which is in lower case with underscores for spaces and hyphens."""

    place: str  # such as "facts.csv, row 7"
    cells: Mapping[str, Any]

    @classmethod
    def of(cls, place: str, record: Mapping[str, Any]) -> "Row":
        """From a record whose keys are headings as the user wrote them."""
        cells = {_column_name(name): value for name, value in record.items()}
        if len(cells) < len(record):
            raise UserError(f"{place}: two columns have the same name. Keep one.")
        return cls(place, cells)

    def fault(self, cause_and_fix: str) -> UserError:
        return UserError(f"{self.place}: {cause_and_fix}")

    def text(self, column: str) -> str:
        """Empty if the cell is blank or the column absent."""
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        """A cell's value as text with single spaces. `column` is only for the message."""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, str | int | float | None) or not is_text(str(value)):
            raise self.fault(f"{column} holds {value!r:.40}, which is not text. Enter it as text.")
        return "" if value is None else " ".join(str(value).split())

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self.cells:
                found = ", ".join(filter(None, self.cells))
                raise self.fault(f"there is no column {column}, only {found:.200}. Add it or rename one.")

    def refuse_misspelt(self, known: Collection[str]) -> None:
        """Refuse a column that is nearly an absent one of `known`, or it would be passed over in silence."""
        absent = [column for column in known if column not in self.cells]
        for column in self.cells.keys() - known:
            close = difflib.get_close_matches(column, absent, n=1, cutoff=0.8)
            if close:
                raise self.fault(f"there is a column {column} but no {close[0]}. Rename it.")


def read_table(path: Path, known_columns: Collection[str]) -> list[Row]:
    """The rows that are not blank. `known_columns` tell the header from a title above it."""
    rows = list(itertools.islice(_rows(path, known_columns), MOST_ROWS + 1))
    if len(rows) > MOST_ROWS:
        raise UserError(f"{path} has more than {MOST_ROWS:,} rows. Give a part of it.")
    return rows


def _rows(path: Path, known: Collection[str]) -> Iterator[Row]:
    match kind_of(path):
        case ".json" | ".jsonl" | ".ndjson":
            yield from _json_rows(path)
        case ".parquet":
            for number, record, _ in read_parquet_rows(path):
                yield Row.of(f"{path}, row {number}", record)
        case ".xlsx":
            yield from _under_header(path, iter(_best_sheet(path, known)), known)
        case ".xls" | ".ods" | ".numbers":
            raise UserError(f"{path} is in a format that dsprobe does not read. Save it as .xlsx or CSV.")
        case _:
            text = _decode(path)
            delimiter = max(_DELIMITERS, key=lambda each: _header(_cells(path, text, each, False), known)[0])
            yield from _under_header(path, _cells(path, text, delimiter, strict=True), known)


def _column_name(heading: Any) -> str:
    return "" if heading is None else re.sub(r"[\s_-]+", "_", str(heading).strip().lower())


def _json_rows(path: Path) -> Iterator[Row]:
    text = read_text(path).lstrip()
    if not text.startswith("["):
        yield from (Row.of(f"{path}, line {number}", record) for number, record, _ in read_json_lines(path))
        return
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {first_line(error)}. Mend it there.") from error
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, row {number}, is not a JSON object. Write each row as {{...}}.")
        yield Row.of(f"{path}, row {number}", record)


def _decode(path: Path) -> str:
    data = read_bytes(path)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return read_text(path)
    text = data.decode("utf-8-sig", "surrogateescape")
    if is_text(text):
        return text
    # Windows-1252 only if nothing in the file is UTF-8, or that part would turn into other letters.
    if data.decode("utf-8", "ignore").isascii() and is_text(text := data.decode("cp1252", "surrogateescape")):
        return text
    return read_text(path)  # Refuses it, naming the line.


def _cells(path: Path, text: str, delimiter: str, strict: bool) -> _Grid:
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # One stray quotation mark would otherwise swallow the rows after it.
            if strict and any(map(_LINE_BREAK.search, cells)):
                _require_closed_quotes(lines[line - 1 : reader.line_num], delimiter)
            yield line, [unguarded(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, row {line}: {first_line(error)}. Mend it there.") from error


def _require_closed_quotes(lines: list[str], delimiter: str) -> None:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise csv.Error("a quotation mark is not closed") from None


def _best_sheet(path: Path, known: Collection[str]) -> list[tuple[int, list[Any]]]:
    from dsprobe.inputs.workbooks import read_sheets

    sheets = read_sheets(path, MOST_ROWS + _ROWS_ABOVE_A_HEADER + 1)
    scores = {title: _header(iter(sheet.rows), known)[0] for title, sheet in sheets.items()}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise UserError(f"{path} has a table on each of the sheets {' and '.join(best[:2])}. Keep one.")
    row = sheets[best[0]].first_row_without_value
    if row:
        raise UserError(
            f"{path}, row {row}: a cell holds an error, or a formula with no value. Enter it as text."
        )
    return sheets[best[0]].rows


def _header(grid: _Grid, known: Collection[str]) -> tuple[int, int]:
    """The most known names in any opening row, and how many rows lie above the first that has some."""
    opening = itertools.islice(grid, _ROWS_ABOVE_A_HEADER)
    scores = [len({_column_name(cell) for cell in cells}.intersection(known)) for _, cells in opening] or [0]
    return max(scores), next(n for n, score in enumerate(scores) if score >= min(max(scores), 2))


def _under_header(path: Path, grid: _Grid, known: Collection[str]) -> Iterator[Row]:
    grid, preview = itertools.tee(row for row in grid if not all(map(_is_blank, row[1])))
    rows = itertools.islice(grid, _header(preview, known)[1], None)
    number, headings = next(rows, (0, []))
    names = [_column_name(heading) for heading in headings]
    twice = [name for name in names if name and names.count(name) > 1]
    if twice:
        raise UserError(f"{path}, row {number}: the column {twice[0]} is there twice. Keep one.")
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    body = list(itertools.islice(rows, MOST_ROWS + 1))
    if all(not _is_blank(cell) for _, cells in body for cell in cells[width : len(names)]):
        width = len(names)  # A column with no name, such as pandas' index, not cells that spilt over.
    for number, cells in body:
        as_names = [_column_name(cell) for cell in cells]
        if len(set(as_names).intersection(known)) >= 3:  # Joined files repeat the header.
            if list(filter(None, as_names)) != list(filter(None, names)):
                raise UserError(f"{path}, row {number}: a second header has other columns. Keep one table.")
            continue
        if not all(map(_is_blank, cells[width:])):
            raise UserError(
                f"{path}, row {number}: there are more cells than the {width} columns. "
                "Put a cell that holds the delimiter in quotation marks."
            )
        yield Row(f"{path}, row {number}", _by_name(names[:width], cells[:width]))


def _by_name(names: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
    return {name: cell for name, cell in itertools.zip_longest(names, cells) if name}


def _is_blank(cell: Any) -> bool:
    return cell is None or not str(cell).strip()

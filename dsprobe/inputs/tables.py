"""Users' tables as people save them: CSV, TSV, xlsx, JSON, JSON Lines and Parquet. Text stays text."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dsprobe.inputs.cells import Grid, Row, is_blank
from dsprobe.inputs.delimited import read_delimited
from dsprobe.inputs.headers import Header, rows_under
from dsprobe.inputs.table_limits import check_rows, count_rows, outermost_objects, table_lines
from dsprobe.inputs.text import kind_of, read_json_lines, read_opening, read_parquet_rows, read_text
from dsprobe.runtime.errors import UserError, first_line

__all__ = ["Row", "read_table", "table_columns"]

_OF_RECORDS = (".json", ".jsonl", ".ndjson", ".parquet")


def read_table(path: Path, known_columns: Collection[str]) -> list[Row]:
    """The rows that are not blank. `known_columns` tell the header from a title above it."""
    return [row for row in _rows(path, known_columns) if not all(map(is_blank, row.cells.values()))]


def table_columns(path: Path, known_columns: Collection[str]) -> Collection[str]:
    """The names in its header, or the keys of its first record. Empty if it has neither."""
    if kind_of(path) in _OF_RECORDS:
        return next((row.cells for row in _rows(path, known_columns) if row.cells), ())
    header, _ = _header_and_grid(path, known_columns)
    return header.names


def _rows(path: Path, known: Collection[str]) -> Iterator[Row]:
    if kind_of(path) not in _OF_RECORDS:
        return rows_under(path, *_header_and_grid(path, known), known)
    if kind_of(path) == ".parquet":
        return _parquet_rows(path)
    return _json_array_rows(path) if read_opening(path).startswith("[") else _json_lines_rows(path)


def _header_and_grid(path: Path, known: Collection[str]) -> tuple[Header, Grid]:
    match kind_of(path):
        case ".xlsx":
            from dsprobe.inputs.workbooks import read_workbook  # openpyxl is slow to import.

            return read_workbook(path, known)
        case ".xls" | ".ods" | ".numbers":
            raise UserError(f"{path} is in a format that dsprobe does not read. Save it as .xlsx or CSV.")
        case _:
            return read_delimited(path, known)


def _json_lines_rows(path: Path) -> Iterator[Row]:
    count_rows(path, (line for line in table_lines(path) if not line.isspace()))
    for number, record, _ in read_json_lines(path):
        if record and all(isinstance(value, dict | list) for value in record.values()):
            raise UserError(
                f"{path}, line {number}, holds a whole table in one object. "
                'Write an object for each row, as pandas does with orient="records".'
            )
        yield Row.of(f"{path}, line {number}", record)


def _json_array_rows(path: Path) -> Iterator[Row]:
    count_rows(path, outermost_objects(table_lines(path)))
    try:
        records = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {first_line(error)}. Mend it there.") from error
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, row {number}, is not a JSON object. Write each row as {{...}}.")
        yield Row.of(f"{path}, row {number}", record)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # If the file is missing or damaged, `read_parquet_rows` says so.
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        check_rows(path, pq.read_metadata(file).num_rows)
    for number, record, _ in read_parquet_rows(path):
        yield Row.of(f"{path}, row {number}", record)

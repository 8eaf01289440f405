"""The cells of an xlsx file, as a spreadsheet shows them."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from dsprobe.inputs.cells import Ambiguous, Formatted, Grid, is_blank
from dsprobe.inputs.headers import Header, find_header
from dsprobe.inputs.number_formats import shown
from dsprobe.inputs.table_limits import check_blank_rows, check_rows
from dsprobe.inputs.text import LARGEST_WHOLE_FILE, read_bytes
from dsprobe.runtime.errors import UserError, first_line

_BLOCK_BYTES = 1_000_000
_ROW_END = re.compile(rb"</(?:\w+:)?row>")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


@dataclass
class _Survey:
    """What a scan of a sheet's XML tells, many times faster than parsing it."""

    has_formulas: bool = False
    merged_ranges: list[str] = field(default_factory=list)  # openpyxl's streaming mode leaves these out


def read_workbook(path: Path, known: Collection[str]) -> tuple[Header, Grid]:
    """The header and the rows of the one sheet that has the most known names in its header."""
    data = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            surveys = _survey_sheets(path, zipfile.ZipFile(data))
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
            sheet, header = _sheet_with_table(path, book, known)
            survey = surveys[sheet._worksheet_path]
            sources = (
                openpyxl.load_workbook(data, read_only=True)[sheet.title] if survey.has_formulas else None
            )
            rows = list(_grid(path, _with_values(path, sheet, sources)))
            _fill_merged(rows, survey.merged_ranges)
    except UserError:
        raise
    except Exception as error:  # Its zip, XML and lookup errors share no base class.
        raise UserError(f"{path} cannot be read as xlsx: {first_line(error)}. Save it again.") from error
    return header, iter(rows)


def _survey_sheets(path: Path, archive: zipfile.ZipFile) -> dict[str, _Survey]:
    """By name in the archive. Refuses a workbook that is past a limit, before any of it is parsed."""
    if sum(entry.file_size for entry in archive.infolist()) > LARGEST_WHOLE_FILE:
        raise UserError(f"{path} unzips to over {LARGEST_WHOLE_FILE:,} bytes. Give a part of it.")
    surveys = {name: _Survey() for name in archive.namelist() if name.endswith(".xml")}
    for name, survey in surveys.items():
        rows, last_tag = 0, b""
        with archive.open(name) as xml:
            while block := xml.read(_BLOCK_BYTES):
                # A block may end inside a tag, so its last one goes with the next block.
                text, bracket, rest = (last_tag + block).rpartition(b"<")
                last_tag = bracket + rest[:_BLOCK_BYTES]
                rows += len(_ROW_END.findall(text))
                check_rows(path, rows - 1)
                survey.has_formulas = survey.has_formulas or bool(_FORMULA.search(text))
                survey.merged_ranges += [found.decode() for found in _MERGED_RANGE.findall(text)]
    return surveys


def _sheet_with_table(path: Path, book: Any, known: Collection[str]) -> tuple[Any, Header]:
    headers = {sheet.title: find_header(_grid(path, _cells(sheet)), known) for sheet in book}
    most = max(header.known_names for header in headers.values())
    best = [title for title, header in headers.items() if header.known_names == most]
    if len(best) > 1 and most:
        raise UserError(f"{path} has a table on each of the sheets {' and '.join(best[:2])}. Keep one.")
    return book[best[0]], headers[best[0]]


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs write a size that is too small.
    return sheet.iter_rows()


def _with_values(path: Path, sheet: Any, sources: Any | None) -> Iterator[tuple[Any, ...]]:
    """The sheet's rows, refusing an error such as #REF! and a formula that was never worked out.

    `sources` is the same sheet with formulas in place of their values, if it has any.
    """
    for cells, source_cells in itertools.zip_longest(_cells(sheet), _cells(sources) if sources else ()):
        for cell, source in zip(cells, source_cells or cells, strict=True):
            lacks_value = source.data_type == "f" and cell.value is None and cell.data_type == "n"
            if cell.data_type == "e" or lacks_value:
                raise UserError(
                    f"{path}, row {cell.row}: a cell holds an error, or a formula with no value. "
                    f"Enter {cell.coordinate} as text."
                )
        yield cells


def _grid(path: Path, rows: Iterator[tuple[Any, ...]]) -> Grid:
    blank_rows = 0
    for number, cells in enumerate(rows, start=1):
        contents = [_content(cell) for cell in cells]
        if all(map(is_blank, contents)):
            blank_rows += 1
            check_blank_rows(path, blank_rows)
        else:
            yield number, contents


def _content(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str | bool | None):
        return value
    text = shown(value, cell.number_format)
    if text is None:
        cause = f"the cell {cell.coordinate} holds {value} in the format {cell.number_format}"
        return Formatted(value, Ambiguous(f"{cause}, which dsprobe cannot show. Enter it as text."))
    return value if text == str(value) else Formatted(value, text)


def _fill_merged(rows: list[tuple[int, list[Any]]], merged_ranges: list[str]) -> None:
    """In place: a cell that is merged down over several rows is stored in the first, and meant for each."""
    by_number = dict(rows)
    for merged in merged_ranges:
        column, first_row, _, last_row = range_boundaries(merged)
        top = by_number.get(first_row, [])[column - 1 : column]
        for number in range(first_row + 1, last_row + 1):
            if top and number in by_number:
                cells = by_number[number]
                cells += [None] * (column - len(cells))
                cells[column - 1] = top[0]

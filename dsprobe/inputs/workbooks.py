"""The cells of an xlsx file, as a spreadsheet shows them."""

import io
import itertools
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openpyxl

from dsprobe.inputs.text import LARGEST_WHOLE_FILE, read_bytes
from dsprobe.runtime.errors import UserError, first_line


@dataclass(frozen=True)
class Sheet:
    rows: list[tuple[int, list[Any]]]  # each with its number
    first_row_without_value: int | None  # for an error such as #REF!, or a formula that was never worked out


def read_sheets(path: Path, most_rows: int) -> dict[str, Sheet]:
    """The first `most_rows` rows of each sheet, by its title."""
    data = io.BytesIO(read_bytes(path))
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(data).infolist()) > LARGEST_WHOLE_FILE:
            raise ValueError(f"it unzips to over {LARGEST_WHOLE_FILE:,} bytes")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            shown, typed = (
                openpyxl.load_workbook(data, read_only=True, data_only=only) for only in (True, False)
            )
            return {sheet.title: _sheet(sheet, typed[sheet.title], most_rows) for sheet in shown}
    except Exception as error:  # Its zip, XML and lookup errors share no base class.
        raise UserError(f"{path} cannot be read as xlsx: {first_line(error)}. Save it again.") from error


def _sheet(shown: Any, typed: Any, most_rows: int) -> Sheet:
    for sheet in (shown, typed):
        sheet.reset_dimensions()  # Some programs write a size that is too small.
    rows, without_value = [], None
    both = itertools.islice(zip(shown.iter_rows(), typed.iter_rows(), strict=True), most_rows)
    for number, (cells, as_typed) in enumerate(both, start=1):
        rows.append((number, [cell.value for cell in cells]))
        for cell, source in zip(cells, as_typed, strict=True):
            if cell.data_type == "e" or (
                source.data_type == "f" and cell.value is None and cell.data_type == "n"
            ):
                without_value = without_value or number
    return Sheet(rows, without_value)

"""Reading users' files: text, JSON Lines and Parquet, within stated limits."""

import codecs
import io
import json
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem

from dsprobe.runtime.errors import UserError, first_line

LONGEST_LINE = 64_000_000  # characters; a book on one line has a few million
LARGEST_WHOLE_FILE = 1_000_000_000  # bytes after unzipping, of a file that is not streamed as a corpus is

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1_000_000


def kind_of(path: Path) -> str:
    """The file's ending in lower case, under any .gz: ".txt" for Books.TXT.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path) -> Generator[tuple[int, str, int], None, None]:
    """Yield (line number, line, bytes of the file read so far) from UTF-8 or UTF-16 text, gzipped or not."""
    with _opened(path) as file, _decoded(_unzipped(file)) as text:
        number = 0
        while line := text.readline(LONGEST_LINE):
            number += 1
            if len(line) == LONGEST_LINE:
                raise UserError(f"{path}, line {number}, has over {LONGEST_LINE:,} characters. Split it.")
            if not is_text(line):
                raise UserError(f"{path}, line {number}, is not UTF-8 text. Save the file as UTF-8.")
            yield number, line, file.tell()


def read_bytes(path: Path) -> bytes:
    """The whole content of a file, unzipped if it is gzipped."""
    data = io.BytesIO()
    with _opened(path) as file, _unzipped(file) as content:
        while block := content.read(_BLOCK_BYTES):
            data.write(block)
            if data.tell() > LARGEST_WHOLE_FILE:
                raise UserError(f"{path} holds over {LARGEST_WHOLE_FILE:,} bytes. Give a part of it.")
    return data.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file as it lies on disk. Whatever goes wrong while it is read becomes a message that names it."""
    try:
        # fsspec.open would take "*", "[" or "::" in a name for a pattern or a chain of URLs.
        with LocalFileSystem().open(str(path.absolute())) as file:
            yield file
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(
            f"{path} cannot be read: {first_line(error)}. Check that it is a whole, readable file."
        ) from error


def _unzipped(file: Any) -> Any:
    """Gzip is told by the content, since downloads gain and lose the ending .gz."""
    compression = "gzip" if file.peek(2).startswith(_GZIP_MAGIC) else None
    return compr[compression](file, mode="rb")


def _decoded(content: Any) -> IO[str]:
    if content.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(content, encoding="utf-16")
    # Bad bytes become lone surrogates, which lets the caller name their line.
    return io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape")


def is_text(string: str) -> bool:
    """False for binary data and for the lone surrogates that stand for undecodable bytes."""
    try:
        return b"\0" not in string.encode()
    except UnicodeEncodeError:
        return False


def read_text(path: Path) -> str:
    """The whole of a text file, with "\\n" for every line ending."""
    read_bytes(path)  # Refuses a file that is too large to hold.
    return "".join(line for _, line, _ in read_lines(path))


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any], int]]:
    """Like `read_lines`, with each line that is not blank parsed as a JSON object."""
    fix = "JSON Lines holds one {...} object on each line."
    for number, line, position in read_lines(path):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", first_line(error))
            raise UserError(f"{path}, line {number}, is not valid JSON ({cause}). {fix}") from error
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}, is not a JSON object. {fix}")
        yield number, record, position


def read_parquet_rows(path: Path, column: str | None = None) -> Iterator[tuple[int, dict[str, Any], int]]:
    """Like `read_json_lines`. If the file has `column`, only that is read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with _opened(path) as opened, pq.ParquetFile(opened) as file:
            size, total = path.stat().st_size, file.metadata.num_rows
            columns = [column] if column in file.schema_arrow.names else None
            rows = (row for batch in file.iter_batches(256, columns=columns) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                yield number, row, size * number // total
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a whole Parquet file: {first_line(error)}. Copy it again.") from error

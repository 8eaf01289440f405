"""Reading users' files: text, JSON Lines and Parquet, within stated limits."""

import codecs
import gzip
import io
import itertools
import json
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from dsprobe.runtime.errors import UserError, first_line

LONGEST_LINE = 64_000_000  # characters; a book on one line has a few million
LARGEST_WHOLE_FILE = 1_000_000_000  # bytes after unzipping, of a file that is not streamed as a corpus is

_GZIP_MAGIC = b"\x1f\x8b"


def kind_of(path: Path) -> str:
    """Its ending in lower case, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path) -> Generator[tuple[int, str, int], None, None]:
    """Yield (line number, line, bytes of the file read so far) from UTF-8 or UTF-16 text, gzipped or not."""
    with _opened(path) as raw, _decoded(raw) as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), start=1):
            if len(line) == LONGEST_LINE:
                raise UserError(f"{path}, line {number}, has over {LONGEST_LINE:,} characters. Split it.")
            if not is_text(line):
                raise UserError(f"{path}, line {number}, is not UTF-8 text. Save the file as UTF-8.")
            yield number, line, raw.tell()


def read_bytes(path: Path) -> bytes:
    """Unzipped, if it is gzipped."""
    with _opened(path) as raw:
        blocks = iter(partial(_unzipped(raw).read, LARGEST_WHOLE_FILE // 1000), b"")
        data = b"".join(itertools.islice(blocks, 1001))
    if len(data) > LARGEST_WHOLE_FILE:
        raise UserError(f"{path} holds over {LARGEST_WHOLE_FILE:,} bytes. Give a part of it.")
    return data


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as raw:
            yield raw
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(
            f"{path} cannot be read: {first_line(error)}. Check that it is a whole, readable file."
        ) from error


def _unzipped(raw: io.BufferedReader) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw


def _decoded(raw: io.BufferedReader) -> IO[str]:
    binary = _unzipped(raw)
    if binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(cast(IO[bytes], binary), encoding="utf-16")
    # Bad bytes become lone surrogates, which lets the caller name their line.
    return io.TextIOWrapper(cast(IO[bytes], binary), encoding="utf-8-sig", errors="surrogateescape")


def is_text(string: str) -> bool:
    """False for binary data and for the lone surrogates that stand for undecodable bytes."""
    try:
        return b"\0" not in string.encode()
    except UnicodeEncodeError:
        return False


def read_text(path: Path) -> str:
    read_bytes(path)  # For its limit.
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
        with _opened(path) as raw, pq.ParquetFile(raw) as file:
            size, total = path.stat().st_size, file.metadata.num_rows
            columns = [column] if column in file.schema_arrow.names else None
            rows = (row for batch in file.iter_batches(256, columns=columns) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                yield number, row, size * number // total
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a whole Parquet file: {first_line(error)}. Copy it again.") from error

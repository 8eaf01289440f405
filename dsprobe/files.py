"""Reading users' text files, and writing and hashing our own."""

import codecs
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from analysis.atomic import replacing
from analysis.schema import FORMAT_VERSION
from dsprobe.errors import UserError, first_line

_GZIP_MAGIC = b"\x1f\x8b"


def read_lines(path: Path) -> Iterator[tuple[int, str, int]]:
    """Yield (line number, line, bytes of the file read so far) from UTF-8 or UTF-16 text, gzipped or not."""
    number = 0
    try:
        with path.open("rb") as raw, _decoded(raw) as text:
            for number, line in enumerate(text, start=1):
                if not is_text(line):
                    raise UserError(f"{path}, line {number}, is not UTF-8 text. Save the file as UTF-8.")
                yield number, line, raw.tell()
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        place = f" after line {number}" if number else ""
        raise UserError(
            f"{path} cannot be read{place}: {first_line(error)}. Check that it is a whole, readable file."
        ) from error


def _decoded(raw: io.BufferedReader) -> IO[str]:
    binary = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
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
    return "".join(line for _, line, _ in read_lines(path))


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any], int]]:
    """Like `read_lines`, with each line that is not blank parsed as a JSON object."""
    fix = "JSON Lines holds one {...} object on each line."
    for number, line, position in read_lines(path):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {number}, is not valid JSON ({error.msg}). {fix}") from error
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}, is not a JSON object. {fix}")
        yield number, record, position


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write the versioned JSON that `analysis.schema.read_record` reads."""
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

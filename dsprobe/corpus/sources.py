"""Where documents come from: text, JSON Lines and Parquet files, folders of them, and hub data sets."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.store.hashes import file_sha256
from dsprobe.inputs.hub import DataSet
from dsprobe.inputs.text import is_text, kind_of, read_json_lines, read_lines, read_parquet_rows
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError, suggest
from dsprobe.settings.recipe import CorpusSettings

_FORMATS = {
    ".txt": "text",
    ".text": "text",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".parquet": "parquet",
}
_ENDINGS = ".txt, .jsonl (either may be gzipped) or .parquet"
_GIVE_FILES = "give local files with --corpus."
_PARTED_BY = {
    "blank_lines": "blank lines part documents",
    "lines": "each line is a document",
    "files": "each file is a document",
}

# A document, and how many bytes of its source have been read so far.
Document = tuple[str, int]
# What an earlier look at the sources recorded.
Identities = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class FileSource:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def identity(self, known: Identities) -> dict[str, Any]:
        """The file's hash, taken from `known` if the file has not been touched since."""
        stamp = {"path": str(self), "bytes": self.size, "modified": self.path.stat().st_mtime_ns}
        untouched = next((entry for entry in known if stamp.items() <= entry.items()), None)
        try:
            return untouched or {**stamp, "content": file_sha256(self.path)}
        except OSError as error:
            raise UserError(f"{self} cannot be read: {error.strerror}. Check its permissions.") from error

    def documents(self, settings: CorpusSettings) -> Iterator[Document]:
        match _format(self.path):
            case "json":
                for number, record, position in read_json_lines(self.path):
                    yield _text_of(record, settings.text_field, f"{self}, line {number},"), position
            case "parquet":
                for number, record, position in read_parquet_rows(self.path, settings.text_field):
                    yield _text_of(record, settings.text_field, f"{self}, row {number},"), position
            case _:
                yield from _text_documents(self.path, settings.documents)


@dataclass(frozen=True)
class HubSource:
    data_set: DataSet
    revision: str
    size = None

    def __str__(self) -> str:
        return str(self.data_set)

    def identity(self, known: Identities) -> dict[str, Any]:
        return {"hub": str(self), "revision": self.revision, "content": f"{self}@{self.revision}"}

    def documents(self, settings: CorpusSettings) -> Iterator[Document]:
        rows = self.data_set.rows(self.revision, "train", _GIVE_FILES)
        for number, row in enumerate(itertools.islice(rows, settings.hub_documents), start=1):
            yield _text_of(row, settings.text_field, f"{self}, row {number},"), 0


Source = FileSource | HubSource


def is_available(name: str, known: Identities) -> bool:
    """Whether a source that a run was started on can still be looked for."""
    return Path(name).expanduser().exists() or any(identity.get("hub") == name for identity in known)


def find_sources(names: Sequence[str], settings: CorpusSettings, known: Identities = ()) -> list[Source]:
    """Expand folders, check that everything exists, and say how it will be read.

    A hub data set that is among the `known` stays at the revision that it had.
    """
    if not names:
        raise UserError("The recipe names no corpus. Give one with --corpus.")
    found = [source for name in names for source in _expand(name, known)]
    # A file that is named twice, once through its folder, is read once.
    by_place = {each.path.resolve() if isinstance(each, FileSource) else each: each for each in found}
    sources = list(by_place.values())
    if any(isinstance(s, FileSource) and _format(s.path) == "text" for s in sources):
        others = " or ".join(choice for choice in _PARTED_BY if choice != settings.documents)
        say(f"In text files {_PARTED_BY[settings.documents]}; otherwise --set corpus.documents={others}.")
    if settings.hub_documents and any(isinstance(s, HubSource) for s in sources):
        say(f"Taking the first {settings.hub_documents:,} documents of each hub data set.")
    return sources


def _expand(name: str, known: Identities) -> list[Source]:
    path = Path(name).expanduser()
    if path.is_dir():
        return [FileSource(file) for file in _files_in(path)]
    if path.is_file():
        if path.suffix and not _format(path):
            raise UserError(f"The corpus {path} is of an unknown kind. Its name must end in {_ENDINGS}.")
        return [FileSource(path)]
    if not (data_set := DataSet.named(name)):
        raise UserError(f"The corpus {name} does not exist. Give a file, a folder or a hub id (owner/name).")
    pinned = next((identity["revision"] for identity in known if identity.get("hub") == name), None)
    return [HubSource(data_set, pinned or data_set.current_revision(_GIVE_FILES))]


def _files_in(folder: Path) -> list[Path]:
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    files = [path for path in visible if _format(path)]
    if not files:
        raise UserError(f"The corpus folder {folder} is empty: it has no {_ENDINGS} file. Check the path.")
    if others := [path for path in visible if not _format(path)]:
        say(f"Passing over {len(others)} file(s) of other kinds in {folder}, such as {others[0].name}.")
    return files


def _format(path: Path) -> str | None:
    return _FORMATS.get(kind_of(path))


def _text_of(record: dict[str, Any], field: str, place: str) -> str:
    if field not in record:
        raise UserError(
            f"{place} has no field {field!r}. Name the one with the text in --set corpus.text_field=NAME. "
            f"{suggest(field, record)}"
        )
    text = "" if record[field] is None else record[field]
    if not isinstance(text, str) or not is_text(text.replace("\0", "")):
        raise UserError(f"{place} has something other than text in {field!r}. Mend it or take it out.")
    return text


def _text_documents(path: Path, parted_by: str) -> Iterator[Document]:
    lines: list[str] = []
    position = 0
    for _, line, position in read_lines(path):
        if line.strip() or parted_by == "files":
            lines.append(line)
        if lines and (parted_by == "lines" or (parted_by == "blank_lines" and not line.strip())):
            yield "".join(lines), position
            lines = []
    if lines:
        yield "".join(lines), position


def sample_text(
    sources: Sequence[Source], settings: CorpusSettings, characters: int = 2_000_000
) -> list[str]:
    """The openings of evenly spread sources, to learn a splitter or a vocabulary from."""
    chosen = sources[:: max(len(sources) // 200, 1)]
    sample = []
    for source in chosen:
        wanted = characters // len(chosen)
        for text, _ in source.documents(settings):
            sample.append(text[: min(wanted, characters // 10)])
            wanted -= len(sample[-1])
            if wanted <= 0:
                break
    if not any(text.strip() for text in sample):
        raise UserError(f"The corpus is empty: there is no text in {chosen[0]}. Give another with --corpus.")
    return sample

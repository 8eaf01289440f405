import gzip
import json

import pandas as pd
import pytest

from dsprobe.corpus.sources import find_sources
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import CorpusSettings

DOCUMENTS = ["A café opens. It is null.", "Birds fly. Fish swim."]
TEXT = "\n\n".join(DOCUMENTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)


def read(*paths, **settings):
    settings = CorpusSettings(**settings)
    sources = find_sources([str(path) for path in paths], settings)
    return [text.strip() for source in sources for text, _ in source.documents(settings)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", TEXT.encode()),
        ("a.TXT", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", TEXT.replace("\n\n", "\n \n\n\n").encode("utf-16")),
        ("a.txt.gz", gzip.compress(TEXT.encode())),
        ("a.jsonl", ("\n" + JSON_LINES).encode("utf-8-sig")),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode())),
        ("a.parquet", pd.DataFrame({"id": [1, 2], "text": DOCUMENTS}).to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_same_documents(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == DOCUMENTS


def test_folders_are_read_in_order_and_no_file_twice(tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    for name in ("b.txt", "deep/c.txt", "a.txt", ".hidden.txt", "notes.pdf"):
        (tmp_path / name).write_text(name)
    assert read(tmp_path / "b.txt", tmp_path) == ["b.txt", "a.txt", "deep/c.txt"]
    assert "notes.pdf" in capsys.readouterr().out


def test_text_without_blank_lines_says_how_it_was_parted(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("One line. It ends.\n" * 1000)
    assert len(read(tmp_path / "a.txt")) == 1
    assert "blank lines part documents; otherwise --set corpus.documents=lines" in capsys.readouterr().out
    assert len(read(tmp_path / "a.txt", documents="lines")) == 1000


def test_a_file_can_be_one_document(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT, "utf-8")
    assert read(tmp_path, documents="files") == [TEXT.strip()]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"fine\n" + "café".encode("cp1252"), "line 2, is not UTF-8"),
        ("a.txt", "no mark".encode("utf-16-le"), "line 1, is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2, is not valid JSON"),
        ("a.jsonl", b'["text"]', "line 1, is not a JSON object"),
        ("a.jsonl", b'{"Text": "a"}', "corpus.text_field.*Did you mean Text"),
        ("a.jsonl", b'{"text": 3}', "other than text"),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode())[:-12], "cannot be read"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.parquet", pd.DataFrame({"body": ["a"]}).to_parquet(), "row 1, has no field 'text'.*body"),
        ("a.csv", b"text\na", "unknown kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path / name)

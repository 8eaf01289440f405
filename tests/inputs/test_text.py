"""Opening, unzipping and decoding users' files."""
# ruff: noqa: RUF001

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import pytest
from fsspec.compression import compr
from hypothesis import example, given, settings, strategies

from dsprobe.inputs import text
from dsprobe.inputs.text import kind_of, read_bytes, read_lines, read_text
from dsprobe.runtime.errors import UserError


@pytest.mark.parametrize("name", ["a.txt.gz", "a.txt", "a", "a.GZ", "a.bz2"])
def test_a_gzipped_file_is_read_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"Birds fly.\n"))
    assert read_text(tmp_path / name) == "Birds fly.\n"


def test_a_file_that_a_browser_unzipped_may_keep_its_name(tmp_path):
    (tmp_path / "a.txt.gz").write_text("Birds fly.\n")
    assert read_text(tmp_path / "a.txt.gz") == "Birds fly.\n"


@pytest.mark.parametrize("name", ["[ab].txt", "*.txt", "?.txt", "zip::a.txt", "file:a.txt", "~"])
def test_a_name_is_never_a_pattern_or_a_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("another")
    Path(name).write_text("this one")
    assert read_text(Path(name)) == "this one"


def test_a_whole_file_is_limited_by_its_unzipped_size(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LARGEST_WHOLE_FILE", 1000)
    (tmp_path / "fits.gz").write_bytes(gzip.compress(b"a" * 1000))
    (tmp_path / "over.gz").write_bytes(gzip.compress(b"a" * 1001))
    assert read_bytes(tmp_path / "fits.gz") == b"a" * 1000
    with pytest.raises(UserError, match="holds over 1,000 bytes"):
        read_bytes(tmp_path / "over.gz")


def streamed(path):
    return "".join(line for _, line, _ in read_lines(path))


def zstd(data):
    zipped = io.BytesIO()
    with compr["zstd"](zipped, mode="wb") as file:
        file.write(data)
    return zipped.getvalue()


either_reader = pytest.mark.parametrize("read", [read_text, streamed])
compressions = pytest.mark.parametrize(
    ("ending", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("XZ", lzma.compress), ("zst", zstd)],
)


@compressions
def test_every_part_of_a_compressed_file_is_read(tmp_path, ending, compress):
    path = tmp_path / f"a.txt.{ending}"
    path.write_bytes(compress(b"Birds fly.\n") + compress(b"Fish swim.\n"))  # as parallel compressors write
    assert streamed(path) == "Birds fly.\nFish swim.\n"
    assert kind_of(path) == ".txt"


@compressions
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:4] + b"\xff" * 9 + data[13:]])
def test_a_damaged_compressed_file_is_refused(tmp_path, ending, compress, damage):
    path = tmp_path / f"a.txt.{ending}"
    path.write_bytes(damage(compress(b"".join(b"Bird %d flies.\n" % n for n in range(999)))))
    with pytest.raises(UserError, match="cannot be read"):
        streamed(path)


def test_a_zip_archive_is_read_only_if_it_holds_one_file(tmp_path):
    path = tmp_path / "a.txt.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._a.txt", "a resource fork")
        archive.writestr("a.txt", "Birds fly.")
    assert streamed(path) == "Birds fly."
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.txt", "Fish swim.")
    with pytest.raises(UserError, match="holds 2 files"):
        streamed(path)


@settings(max_examples=60, deadline=None)
@given(strategies.text(strategies.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=8))
@example("k⅚")
@example("ĕNu")
@example("Ã©")
@example("# coding: cp1252\nĕNu")
@example("+/v8-")
def test_valid_utf_8_is_never_read_as_anything_else(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "odd.txt"
    path.write_bytes(content.encode())
    assert read_text(path) == streamed(path) == content


@either_reader
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_opening_may_end_inside_a_character(tmp_path, monkeypatch, read, encoding):
    content = "é猫😊 ж😊😊é\n" * 9
    (tmp_path / "a.txt").write_bytes(f"\ufeff{content}".encode(encoding))
    for size in range(20, 60, 2):
        monkeypatch.setattr(text, "OPENING_BYTES", size)
        assert read(tmp_path / "a.txt") == content


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Windows-1252"), ("utf-16", "UTF-16"), ("utf-8-sig", None)]
)
def test_a_file_that_is_not_utf_8_is_named_once(tmp_path, capsys, encoding, name):
    content = "The café was “closed” all day.\n„Das ist groß“, sagte der Bär.\nIl dit «\xa0été\xa0».\n"
    path = tmp_path / "a.txt"
    path.write_bytes(content.encode(encoding))
    assert read_text(path) == streamed(path) == content
    assert capsys.readouterr().out == (f"{path} is not UTF-8, and is read as {name}.\n" if name else "")


@either_reader
@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("question,choice0,choice1\nГде живёт лиса?,в норе,в гнезде\n", "cp1251"),
        ("Title\nΤο πουλί μπορεί να πετάξει πολύ ψηλά.\n", "cp1253"),
        ("Title\n小鸟今天看见了大树。小鱼今天看见了河水。\n", "gbk"),
    ],
)
def test_another_code_page_is_refused_and_not_garbled(tmp_path, read, content, encoding):
    (tmp_path / "a.csv").write_bytes(content.encode(encoding))
    with pytest.raises(UserError, match=r"a\.csv, line 2, is not UTF-8 text.*Save the file as UTF-8"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("encoding", "bad", "name"),
    [("utf-8", b"\xe9", "UTF-8"), ("cp1252", b"\x81", "Windows-1252"), ("utf-16", b"\xd8\xd8a\0", "UTF-16")],
)
def test_a_bad_byte_after_the_opening_is_refused_with_its_line(tmp_path, monkeypatch, encoding, bad, name):
    monkeypatch.setattr(text, "OPENING_BYTES", 100)
    (tmp_path / "a.txt").write_bytes(("A café opens.\n" * 50).encode(encoding) + bad)
    with pytest.raises(UserError, match=f"line 51, is not {name} text"):
        streamed(tmp_path / "a.txt")


def test_a_whole_file_may_have_its_first_accent_anywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "OPENING_BYTES", 100)
    content = "Birds fly.\n" * 50 + "A café opens.\n"
    (tmp_path / "a.txt").write_bytes(content.encode("cp1252"))
    assert read_text(tmp_path / "a.txt") == content

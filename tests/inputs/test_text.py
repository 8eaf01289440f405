"""Opening, unzipping and decoding users' files."""

import gzip
from pathlib import Path

import pytest

from dsprobe.inputs import text
from dsprobe.inputs.text import read_bytes, read_text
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

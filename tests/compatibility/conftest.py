import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")


@pytest.fixture
def release(tmp_path, monkeypatch):
    """The working folder holds what commit 8bd26cd wrote: `inputs`, `runs`, and its own `reports` of them."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path

import os
import shutil
from pathlib import Path

import pytest

from tests.support import TINY, succeeds


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A whole study without dropout. Read it only; `run_copy` is for changing."""
    run = tmp_path_factory.mktemp("study") / "tiny"
    succeeds("study", "--recipe", TINY, "--run", run)
    return run


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


@pytest.fixture
def new_run(tiny_run, tmp_path):
    """A place for a new run, beside a token store that it can borrow."""
    shutil.copytree(tiny_run / "tokens", tmp_path / "lender" / "tokens")
    return tmp_path / "new"


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("DSPROBE_TEST_DATA")):
        pytest.skip("needs the real data: set DSPROBE_TEST_DATA (see docs/development.md)")
    return Path(folder).resolve()

"""Hub ids, against a stand-in on loopback."""

import json
import sys
import time

import pandas as pd
import pytest

from tests.hub import REVISION, serving_data_set
from tests.support import TINY, execute, free_port


def prepare(tmp_path, endpoint, *arguments, fails=False):
    command = ["dsprobe", "prepare", "--recipe", TINY, "--run", tmp_path / "run", *arguments]
    return execute(command, fails=fails, HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path / "cache"))


@pytest.mark.slow
def test_a_hub_data_set_is_streamed_beside_a_file_and_not_needed_again(tmp_path):
    notes = pd.DataFrame({"text": [f"Bird {n} flies! It lands!" for n in range(9)]})
    (tmp_path / "more.txt").write_text("Fish swim! They dive!")
    arguments = ["--corpus", "birds/notes:en", tmp_path / "more.txt", "--set", "corpus.hub_documents=5"]

    with serving_data_set(tmp_path / "hub", "birds/notes", {"en": {"train": notes}}) as endpoint:
        assert "Corpus: 6 documents" in prepare(tmp_path, endpoint, *arguments)
    assert (
        json.loads((tmp_path / "run" / "run.json").read_text())["corpus"]["sources"][0]["revision"]
        == REVISION
    )
    assert "Corpus: 6 documents" in prepare(tmp_path, endpoint, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--corpus", "birds/notes"], "--corpus"),
        (["--set", "model.tokenizer=birds/words"], "model.tokenizer=FOLDER"),
    ],
)
def test_an_unreachable_hub_is_reported_without_retries(tmp_path, arguments, fix):
    started = time.monotonic()
    output = prepare(tmp_path, f"http://127.0.0.1:{free_port()}", *arguments, fails=True)
    assert time.monotonic() - started < 30
    assert len(output.splitlines()) == 1
    assert fix in output
    assert not (tmp_path / "run").exists()


CACHE_IT = "import datasets; datasets.load_dataset('birds/notes', 'en')"
READ_OFFLINE = """
from dsprobe.corpus.sources import find_sources
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import CorpusSettings

for name, known in [
    ("birds/notes:en", []),
    ("birds/notes:en", [{"hub": "birds/notes:en", "revision": "b" * 40}]),
    ("birds/songs:en", []),
]:
    try:
        (source,) = find_sources([name], CorpusSettings(), known)
        print(source.revision, *(passage.text for passage in source.passages(CorpusSettings())))
    except UserError as refusal:
        print(refusal)
"""


@pytest.mark.slow
def test_a_cached_data_set_is_read_offline_at_its_own_revision(tmp_path):
    notes = pd.DataFrame({"text": ["Birds fly.", "Fish swim."]})
    with serving_data_set(tmp_path / "hub", "birds/notes", {"en": {"train": notes}}) as endpoint:
        variables = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "cache")}
        execute([sys.executable, "-c", CACHE_IT], HF_UPDATE_DOWNLOAD_COUNTS="0", **variables)
    output = execute([sys.executable, "-c", READ_OFFLINE], HF_HUB_OFFLINE="1", **variables)
    read, of_another_revision, not_cached = output.splitlines()
    assert read == f"{REVISION} Birds fly. Fish swim."
    assert "is of revision aaaaaaaaaaaa, and bbbbbbbbbbbb is needed" in of_another_revision
    assert "datasets.load_dataset('birds/songs', 'en')" in not_cached

"""Hub ids, against a stand-in on loopback."""

import json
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

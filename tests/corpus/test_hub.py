"""Hub ids, against a stand-in on loopback."""

import json
import time
from pathlib import Path
from urllib.parse import unquote, urlparse

import pandas as pd
import pytest

from tests.support import TINY, QuietHandler, execute, free_port, serving

REVISION = "a" * 40
CARD = {"configs": [{"config_name": "en", "data_files": [{"split": "train", "path": "train.parquet"}]}]}


class Hub(QuietHandler):
    """Serves a folder as the data set birds/notes."""

    def serve(self):
        path = unquote(urlparse(self.path).path)
        files = {file.name: file.read_bytes() for file in Path(self.directory).iterdir()}
        if "/resolve/" in path:
            self.reply(files.get(path.rsplit("/", 1)[-1]))
        elif path.endswith(("/tree/" + REVISION, "/paths-info/" + REVISION)):
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": REVISION}
                for name, data in files.items()
            ]
            self.reply(json.dumps(listing).encode())
        elif path in ("/api/datasets/birds/notes", "/api/datasets/birds/notes/revision/" + REVISION):
            self.reply(json.dumps({"id": "birds/notes", "sha": REVISION, "cardData": CARD}).encode())
        else:
            self.reply(None)

    do_GET = do_HEAD = serve  # noqa: N815

    def reply(self, body):
        status = 404 if body is None else 200
        body = body or b""
        if span := self.headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            status, body = 206, body[int(first) : int(last) + 1 if last else None]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{len(body)}"')
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def prepare(tmp_path, endpoint, *arguments, fails=False):
    command = ["dsprobe", "prepare", "--recipe", TINY, "--run", tmp_path / "run", *arguments]
    return execute(command, fails=fails, HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path / "cache"))


def test_a_hub_data_set_is_streamed_beside_a_file_and_not_needed_again(tmp_path):
    hub = tmp_path / "hub"
    hub.mkdir()
    (hub / "README.md").write_text(f"---\n{json.dumps(CARD)}\n---\n")
    pd.DataFrame({"text": [f"Bird {n} flies! It lands!" for n in range(9)]}).to_parquet(hub / "train.parquet")
    (tmp_path / "more.txt").write_text("Fish swim! They dive!")
    arguments = ["--corpus", "birds/notes:en", tmp_path / "more.txt", "--set", "corpus.hub_documents=5"]

    with serving(hub, Hub) as endpoint:
        assert "Corpus: 6 documents" in prepare(tmp_path, endpoint, *arguments)
    assert (
        json.loads((tmp_path / "run" / "run.json").read_text())["corpus"]["sources"][0]["revision"]
        == REVISION
    )
    assert "Corpus: 6 documents" in prepare(tmp_path, endpoint, *arguments)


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

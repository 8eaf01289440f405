import json
import os
import shutil
from pathlib import Path

import pytest
from transformers import BertTokenizer

from dsprobe.corpus.build import make_store
from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.sources import find_sources
from dsprobe.settings.overrides import override
from dsprobe.settings.recipe import Recipe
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


WORDS = [f"w{number}" for number in range(3000)]


@pytest.fixture(scope="session")
def tokenizer():
    """Knows w0 to w2999; each "x" after one of them is a further piece of the same word."""
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ".",
        "!",
        "[",
        "]",
        "sep",
        "hi",
        "bye",
        "##x",
        *WORDS,
    ]
    return BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


@pytest.fixture(scope="session")
def make_corpus(tmp_path_factory, tokenizer):
    def make(documents, length=32, held_out=0.0, tokenizer=tokenizer):
        folder = tmp_path_factory.mktemp("corpus")
        (folder / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        recipe = override(Recipe(), {"training.length": length, "corpus.held_out": held_out}, "test")
        sources = find_sources([str(folder / "text.jsonl")], recipe.corpus)
        make_store(folder / "tokens", sources, recipe.corpus, tokenizer, reusable_stores=[])
        return Corpus.open(folder / "tokens", recipe)

    return make

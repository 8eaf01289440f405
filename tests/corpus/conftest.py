import json

import pytest
from transformers import BertTokenizer

from dsprobe.corpus.build import make_store
from dsprobe.corpus.sources import find_sources
from dsprobe.objectives.batches import Corpus
from dsprobe.settings.overrides import override
from dsprobe.settings.recipe import Recipe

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
        make_store(folder / "tokens", sources, recipe.corpus, tokenizer, lenders=[])
        return Corpus.open(folder / "tokens", recipe)

    return make

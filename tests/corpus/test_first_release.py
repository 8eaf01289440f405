"""Work that the first release started keeps that release's tokens, and new work never gets them."""

import json
import shutil

import pytest

from dsprobe.corpus.build import make_store
from dsprobe.corpus.encode import encode_documents
from dsprobe.corpus.first_release import SentenceBySentenceEncoder
from dsprobe.corpus.sources import find_sources, sample_text
from dsprobe.corpus.store import TokenStore
from dsprobe.corpus.tokenizer import count_tokenizer
from dsprobe.settings.recipe import CorpusSettings
from tests.corpus.test_encode import SPLITTER, trained
from tests.corpus.test_sources import write

SETTINGS = CorpusSettings()
FILES = {
    "templated.txt": "The otter can dig. The heron is a bird. It ends!\n\n" * 40,
    "chinese.txt": "马正在等草。牛正在等水。",
    "records.txt": json.dumps({"text": "Fish swim! Birds fly!"}),
    "notes.md": "Moles dig! Bats fly!",
    "../far/away.txt": "Bees hum! Ants run!",
}
# What commit 8bd26cd made of those files.
RELEASED_INPUTS = "eb2ab24ef2d604dc3370c84b67c5ebb705c4461c85f7e6cd865bd2775b45cb3c"
RELEASED_TOKENS = "6de038bbf97d6397408e296bff476fbb014da73705107123dab6450d9276aa1b"


@pytest.fixture
def corpus(tmp_path):
    write(tmp_path / "corpus", FILES)
    (tmp_path / "corpus" / "linked").symlink_to(tmp_path / "far")
    return tmp_path / "corpus"


def store_of(corpus, folder, known, reusable_stores=()):
    old_sources = find_sources([str(corpus)], SETTINGS, known=[{"content": "of the first release"}])
    tokenizer = count_tokenizer(sample_text(old_sources, SETTINGS))
    make_store(folder, find_sources([str(corpus)], SETTINGS, known), SETTINGS, tokenizer, reusable_stores)
    return TokenStore.open(folder).record


@pytest.fixture
def old(corpus, tmp_path):
    return store_of(corpus, tmp_path / "old", known=[{"content": "of the first release"}])


def test_lost_tokens_are_made_again_as_the_release_made_them(old):
    assert (old.inputs_sha256, old.sha256) == (RELEASED_INPUTS, RELEASED_TOKENS)
    assert all(source.keys() == {"path", "bytes", "modified", "content"} for source in old.sources)


def test_old_work_keeps_its_store_when_its_corpus_moves(old, corpus, tmp_path):
    moved = shutil.copytree(corpus, tmp_path / "moved", symlinks=True)
    assert store_of(moved, tmp_path / "old", old.sources, [tmp_path / "old"]) == old


def test_new_work_reads_more_and_goes_on_doing_so(old, corpus, tmp_path):
    new = store_of(corpus, tmp_path / "new", known=[])
    assert (len(old.sources), len(new.sources), new.counts.sentences) == (3, 5, 128)
    assert store_of(corpus, tmp_path / "resumed", new.sources).sha256 == new.sha256


def test_new_work_does_not_reuse_a_store_of_the_old_splitter(corpus, tmp_path):
    (corpus / "notes.md").unlink()
    (corpus / "linked").unlink()
    old = store_of(corpus, tmp_path / "old", known=[{"content": "of the first release"}])
    new = store_of(corpus, tmp_path / "new", known=[], reusable_stores=[tmp_path / "old"])
    assert [source["content"] for source in new.sources] == [source["content"] for source in old.sources]
    assert old.counts.sentences < new.counts.sentences == 124
    assert store_of(corpus, tmp_path / "resumed", new.sources).sha256 == new.sha256


def test_the_release_tokenized_each_sentence_alone():
    tokenizer = trained("prepend")
    encoder = SentenceBySentenceEncoder(SPLITTER, tokenizer, frozenset())
    (chunk,) = encode_documents(encoder, [("It ends! It ends!", True)])
    assert chunk.tokens.tolist() == tokenizer.encode("It ends!").ids + tokenizer.encode(" It ends!").ids

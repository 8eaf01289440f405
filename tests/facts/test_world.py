import hashlib
import json

from dsprobe.facts import world


def test_the_world_has_the_same_bytes_everywhere(tmp_path):
    """A run is resumed only on the text that it was started on, so this hash must not change."""
    world.write_corpus(tmp_path / "world.jsonl")
    assert (
        hashlib.sha256((tmp_path / "world.jsonl").read_bytes()).hexdigest()
        == "575bdcf7185ba24db5ca8f47ea2d7f4e2c4e7b5ef34188509123d1e03cc6c99a"
    )


def test_the_pipeline_finds_the_sentences_that_were_written(tiny_run):
    counts = json.loads((tiny_run / "run.json").read_text())["corpus"]["counts"]
    assert counts["sentences"] == sum(document.count(".") for document in world.documents())


def test_the_corpus_states_every_fact():
    text = " ".join(world.documents())
    assert "A robin is a bird." in text
    assert "An oak has a trunk." in text
    assert all(f" {fact.member} {fact.relation} {fact.object}" in text for fact in world.facts().facts)

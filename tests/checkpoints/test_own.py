"""dsprobe's own checkpoints."""

import json

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from dsprobe.checkpoints.own import load_checkpoint
from dsprobe.runtime.errors import UserError
from tests.support import checkpoint, tensors


def test_a_checkpoint_opens_in_transformers_with_no_weight_missing(tiny_run):
    folder = checkpoint(tiny_run, 30)
    model, loading = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    assert torch.equal(
        model.get_output_embeddings().weight, tensors(tiny_run, 30)["bert.embeddings.word_embeddings.weight"]
    )
    assert torch.equal(model.get_output_embeddings().bias, tensors(tiny_run, 30)["cls.predictions.bias"])
    assert model.config.max_position_embeddings == 512
    assert AutoTokenizer.from_pretrained(folder).tokenize("A robin can [MASK].") == [
        "a",
        "robin",
        "can",
        "[MASK]",
        ".",
    ]
    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors"}


def test_a_flipped_bit_is_found(run_copy):
    file = checkpoint(run_copy, 10) / "optimizer.safetensors"
    data = bytearray(file.read_bytes())
    data[-5] ^= 1
    file.write_bytes(data)
    with pytest.raises(UserError, match=r"optimizer\.safetensors is missing or has changed"):
        load_checkpoint(file.parent, 10)


def test_a_checkpoint_under_another_steps_name_is_refused(tiny_run):
    with pytest.raises(UserError, match="holds the checkpoint of step 10"):
        load_checkpoint(checkpoint(tiny_run, 10), 20)


def test_a_newer_format_is_refused_by_name(run_copy):
    record = checkpoint(run_copy, 10) / "state.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        load_checkpoint(record.parent, 10)

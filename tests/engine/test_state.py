import json

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertForPreTraining

from dsprobe.checkpoints.own import load_checkpoint
from dsprobe.engine.config import resolve, with_torch_adam
from dsprobe.engine.state import load_state, read_state
from dsprobe.engine.update import start_engine
from dsprobe.runtime.errors import UserError
from dsprobe.runtime.ranks import lone_rank
from dsprobe.settings.recipe import TrainingSettings
from tests.support import checkpoint, tensors


@pytest.mark.gpu
@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize(
    ("precision", "dtype"), [(None, torch.float32), ("fp16", torch.half), ("bf16", torch.bfloat16)]
)
def test_state_passes_unchanged_through_every_engine(tiny_run, stage, precision, dtype):
    saved = load_checkpoint(checkpoint(tiny_run, 20), 20)
    model = BertForPreTraining.from_pretrained(checkpoint(tiny_run, 0))
    config = {"zero_optimization": {"stage": stage}} | ({precision: {"enabled": True}} if precision else {})
    with lone_rank(), start_engine(model, with_torch_adam(resolve(config, TrainingSettings(), 1))) as engine:
        load_state(engine, saved)
        state = read_state(engine)

    assert (state.step, state.adam_step) == (20, saved.adam_step)
    torch.testing.assert_close((state.weights, state.moments), (saved.weights, saved.moments), rtol=0, atol=0)
    assert all(moment.any() for moment in state.moments["exp_avg_sq"].values())
    for name, working_weight in model.named_parameters():
        assert torch.equal(working_weight.cpu(), saved.weights[name].to(dtype))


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

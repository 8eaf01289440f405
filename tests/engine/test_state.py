import pytest
import torch
from transformers import BertForPreTraining

from dsprobe.checkpoints.own import load_checkpoint
from dsprobe.engine.config import resolve, with_torch_adam
from dsprobe.engine.state import load_state, read_state
from dsprobe.engine.update import start_engine
from dsprobe.runtime.ranks import lone_rank
from dsprobe.settings.recipe import TrainingSettings
from tests.support import checkpoint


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

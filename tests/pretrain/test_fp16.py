"""The engine of ds_configs/base.json, forced to run on this machine."""

import json
import shutil

import pytest
import torch

from dsprobe.engine import update
from tests.support import TINY, checkpoint, metrics, observations, succeeds, tensors, write_config

pytestmark = pytest.mark.gpu

# Far above what fp16 can hold, so the first updates overflow.
FP16 = {"enabled": True, "initial_scale_power": 20, "hysteresis": 2, "loss_scale_window": 7}


def pretrain(run, config):
    succeeds(
        "pretrain",
        "--recipe",
        TINY,
        "--run",
        run,
        "--deepspeed_config",
        config,
        "--set",
        "engine.fallback=false",
    )


def assert_trained_through_an_overflow(run):
    state = json.loads((checkpoint(run, 30) / "state.json").read_text())
    logged = metrics(run)
    assert 0 < logged["skipped_steps"].sum() == 30 - state["adam_step"] < 15
    assert state["loss_scaler"]["cur_scale"] < 2**20
    assert logged.loc[30, "held_out_mlm_loss"] < logged.loc[0, "held_out_mlm_loss"] - 0.7
    assert all(
        tensor.dtype == torch.float32 and tensor.isfinite().all() for tensor in tensors(run, 30).values()
    )


def test_an_fp16_run_resumes_to_the_same_bits(new_run, tmp_path):
    config = write_config(tmp_path / "ds.json", fp16=FP16, optimizer={"params": {"torch_adam": True}})
    pretrain(new_run, config)
    assert_trained_through_an_overflow(new_run)
    unbroken = (checkpoint(new_run, 30) / "state.json").read_text()

    for step in (20, 30):
        shutil.rmtree(checkpoint(new_run, step))
    pretrain(new_run, config)
    # It holds the loss scaler, the counts and the hashes of all tensors.
    assert (checkpoint(new_run, 30) / "state.json").read_text() == unbroken


@pytest.mark.exhaustive
def test_a_tiny_run_trains_under_fp16_zero_1_and_deepspeeds_fused_adam(new_run, tmp_path, monkeypatch):
    seen = set()
    real_update = update.Engine.update

    def watched_update(engine, shares):
        adam = type(engine.zero.optimizer)
        seen.add(
            (adam.__module__, adam.__name__, engine.deepspeed.zero_optimization_stage(), engine.model.dtype)
        )
        return real_update(engine, shares)

    monkeypatch.setattr(update.Engine, "update", watched_update)
    config = write_config(tmp_path / "ds.json", fp16=FP16)
    pretrain(new_run, config)
    assert seen == {("deepspeed.ops.adam.fused_adam", "FusedAdam", 1, torch.half)}
    assert_trained_through_an_overflow(new_run)

    # FusedAdam keeps hidden state on a CPU, so its resumed run is close and not identical.
    unbroken = tensors(new_run, 30)
    shutil.rmtree(checkpoint(new_run, 30))
    pretrain(new_run, config)
    torch.testing.assert_close(tensors(new_run, 30), unbroken, rtol=0, atol=5e-4)

    succeeds("intervene", "--run", new_run, "--set", "trials.learning_rate=0")
    rows = observations(new_run)
    assert (rows["posterior_logp"] - rows["prior_logp"]).abs().max() < 1e-5

import json
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import BertForPreTraining, get_linear_schedule_with_warmup

from tests.reference import open_sampler, step_on, stock_inputs, stock_model_and_adamw
from tests.support import TINY, checkpoint, metrics, refusal, started, succeeds, tensors, write_config


def test_training_follows_a_plain_transformers_loop(tiny_run):
    """The engine accumulates two micro-batches of uneven target counts; the reference takes one batch."""
    sampler = open_sampler(tiny_run)
    model, optimizer = stock_model_and_adamw(checkpoint(tiny_run, 0), rate=3e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 5, 30)
    rates = {}
    for step in range(1, 31):
        rates[step] = schedule.get_last_lr()[0]
        step_on(model(**stock_inputs(sampler.training_batch(0, step, 16))).loss, model, optimizer)
        schedule.step()

    saved = tensors(tiny_run, 30)
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(saved[name], parameter.detach(), rtol=0, atol=2e-5)
        for moment, floor in (("exp_avg", 1e-6), ("exp_avg_sq", 1e-11)):
            torch.testing.assert_close(
                saved[f"{moment}/{name}"], optimizer.state[parameter][moment], rtol=2e-3, atol=floor
            )
    logged = metrics(tiny_run)["rate"].dropna()
    np.testing.assert_allclose(logged, [rates[step] for step in logged.index])


def test_held_out_losses_are_those_of_stock_transformers(tiny_run):
    sampler = open_sampler(tiny_run)
    inputs = stock_inputs(sampler.held_out_batch(40))
    with torch.no_grad():
        output = BertForPreTraining.from_pretrained(checkpoint(tiny_run, 30)).eval()(**inputs)
    at_mask = inputs["input_ids"] == sampler.corpus.tokenizer.mask_token_id
    hidden = inputs["labels"][at_mask]
    frequencies = torch.tensor(sampler.corpus.spans.training_token_counts + 1.0)
    logged = metrics(tiny_run).loc[30]

    assert logged["held_out_mlm_loss"] + logged["held_out_sop_loss"] == pytest.approx(
        output.loss.item(), abs=1e-5
    )
    mask_loss = torch.nn.functional.cross_entropy(output.prediction_logits[at_mask], hidden)
    assert logged["held_out_mask_loss"] == pytest.approx(mask_loss.item(), abs=1e-5)
    unigram_loss = -torch.distributions.Categorical(frequencies).log_prob(hidden).mean()
    assert logged["held_out_unigram_loss"] == pytest.approx(unigram_loss.item())


@pytest.mark.slow
@pytest.mark.gpu
def test_a_killed_run_resumes_to_the_same_bits(new_run):
    settings = ["model.dropout=0.1", "training.steps=120", "training.checkpoint_every=30"]
    arguments = ["pretrain", "--recipe", TINY, "--set", *settings, "--run"]
    unbroken = new_run.with_name("unbroken")
    succeeds(*arguments, unbroken)

    with started(["dsprobe", *arguments, new_run]) as process:
        log = new_run / "metrics.jsonl"
        while not (log.is_file() and '"step": 36' in log.read_text()):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.01)
    assert not checkpoint(new_run, 120).exists()
    succeeds(*arguments, new_run)

    assert json.loads((new_run / "run.json").read_text())["starts"][1]["step"] in (30, 60, 90)
    torch.testing.assert_close(tensors(new_run, 120), tensors(unbroken, 120), rtol=0, atol=0)
    pd.testing.assert_frame_equal(metrics(new_run), metrics(unbroken), check_exact=True)


def test_a_run_resumes_with_another_micro_batch(tiny_run, run_copy):
    shutil.rmtree(checkpoint(run_copy, 30))
    succeeds("pretrain", "--run", run_copy, "--set", "training.micro_batch_size=5")
    assert (
        json.loads((run_copy / "run.json").read_text())["starts"][1]["config"]["gradient_accumulation_steps"]
        == 4
    )
    torch.testing.assert_close(tensors(run_copy, 30), tensors(tiny_run, 30), rtol=0, atol=1e-5)


def test_the_cpu_fallback_is_said_and_recorded(new_run, capsys):
    succeeds("pretrain", "--recipe", TINY, "--run", new_run, "--set", "training.steps=1")
    assert "fp32, ZeRO-1, torch's fused Adam (in place of fp16 and FusedAdam" in capsys.readouterr().out
    (start,) = json.loads((new_run / "run.json").read_text())["starts"]
    assert (start["precision"], start["config"]["fp16"]["enabled"]) == ("fp32", False)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sections", "tolerance"),
    [
        ({"zero_optimization": {"stage": 2}}, 1e-4),
        ({"fp16": {"enabled": False}, "bf16": {"enabled": True}}, 0.05),
    ],
    ids=["zero-2", "bf16"],
)
def test_other_engines_train_alike(tiny_run, new_run, tmp_path, sections, tolerance):
    config = write_config(tmp_path / "ds.json", **sections)
    succeeds("pretrain", "--recipe", TINY, "--run", new_run, "--deepspeed_config", config)
    np.testing.assert_allclose(metrics(new_run)["mlm_loss"], metrics(tiny_run)["mlm_loss"], atol=tolerance)


def test_a_diverging_run_stops_with_its_checkpoints_whole(new_run):
    message = refusal("pretrain", "--recipe", TINY, "--run", new_run, "--set", "training.learning_rate=1e30")
    assert "stopped being finite" in message
    assert [folder.name for folder in (new_run / "checkpoints").iterdir()] == ["step-0000000"]

"""Kills, power cuts and full disks."""

import json
import random
import resource
import shutil
import sys
import time

import pandas as pd
import pytest
import torch

from dsprobe.pretrain.metrics import append_metrics
from tests.support import (
    TINY,
    checkpoint,
    contents,
    execute,
    metrics,
    refusal,
    started,
    succeeds,
    tensors,
)


def test_resume_points_bound_the_lost_work_and_are_pruned(tiny_run, new_run, monkeypatch):
    kept = []

    def cut_power(run, line):
        kept.append([path.name for path in new_run.glob("resume/*")])
        if line["step"] == 28:
            raise KeyError("power cut")
        append_metrics(run, line)

    command = ["pretrain", "--recipe", TINY, "--run", new_run, "--set", "training.resume_minutes=1e-9"]
    monkeypatch.setattr("dsprobe.pretrain.loop.append_metrics", cut_power)
    with pytest.raises(KeyError):
        succeeds(*command)
    monkeypatch.undo()
    assert (kept[-1], max(map(len, kept))) == (["step-0000027"], 1)
    succeeds(*command)
    assert json.loads((new_run / "run.json").read_text())["starts"][1]["step"] == 27
    torch.testing.assert_close(tensors(new_run, 30), tensors(tiny_run, 30), rtol=0, atol=0)
    pd.testing.assert_frame_equal(metrics(new_run), metrics(tiny_run), check_exact=True)


@pytest.mark.slow
def test_a_write_that_fails_leaves_what_was_saved_whole(tiny_run, run_copy):
    """A limit on file size stands in for a full disk."""
    shutil.rmtree(checkpoint(run_copy, 30))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    limited = (
        f"import resource, dsprobe.cli; resource.setrlimit({resource.RLIMIT_FSIZE}, (99_000, {limits[1]}))"
    )
    output = execute(
        [sys.executable, "-c", f"{limited}; dsprobe.cli.main()", "pretrain", "--run", run_copy], fails=True
    )
    assert "File too large. What was saved is whole" in output
    assert len(list((run_copy / "checkpoints").iterdir())) == 3
    succeeds("pretrain", "--run", run_copy)
    assert contents(run_copy / "checkpoints") == contents(tiny_run / "checkpoints")


def test_checkpoints_that_cannot_fit_are_refused_before_the_start(new_run):
    huge = [
        "model.hidden_size=16384",
        "model.intermediate_size=65536",
        "model.layers=8",
        "training.steps=90000",
    ]
    assert "9,001 checkpoints and a resume point need" in refusal(
        "pretrain", "--recipe", TINY, "--run", new_run, "--set", *huge
    )
    assert not new_run.exists()


def results(run):
    """A fit's settings name its checkpoint's path, which differs between the runs."""
    found = {name: contents(run / name) for name in ("checkpoints", "interventions", "report", "finetune")}
    found["finetune"] = {
        path: data for path, data in found["finetune"].items() if path.name != "settings.json"
    }
    return found, metrics(run).to_json(double_precision=15), (run / "tokens" / "tokens.bin").read_bytes()


@pytest.mark.exhaustive
def test_kill_9_at_21_moments_loses_nothing(tmp_path):
    """Three runs are each killed seven times, a seeded while after some file of a stage has appeared."""
    pretraining = ["model.dropout=0.1", "training.resume_minutes=0.0005"]
    finetuning = ["finetune.tasks=[swag]", "finetune.save_every=3", "swag.epochs=2", "swag.train_rows=64"]
    command = ["dsprobe", "study", "--recipe", TINY, "--set", *pretraining, *finetuning]
    execute([*command, "--run", tmp_path / "unbroken" / "run"])

    for seed in range(3):
        run, draws = tmp_path / str(seed) / "run", random.Random(seed)
        longest_waits = {
            ".tokens.shards": 0.3,
            "checkpoints/*step-0000000*": 0.01,
            "checkpoints/step-0000010": 0.15,
            "checkpoints/*step-0000030*": 0.02,
            f"interventions/main/step-00000{draws.choice('012')}0": 0.3,
            f"finetune/swag-step-00000{draws.choice('012')}0/*resume*": 0.05,
            "finetune/swag-step-0000030/*model*": 0.02,
        }
        for pattern, longest_wait in longest_waits.items():
            with started([*command, "--run", run]) as process:
                while not any(run.glob(pattern)):
                    assert process.poll() is None, process.stdout.read()
                    time.sleep(0.002)
                time.sleep(draws.random() * longest_wait)
                assert process.poll() is None
        execute([*command, "--run", run])
        assert results(run) == results(tmp_path / "unbroken" / "run")
        succeeds("verify", run)

"""Kills, signals, full disks and damaged files."""

import json
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from dsprobe.pretrain.metrics import append_metrics
from dsprobe.runtime import ranks
from dsprobe.runtime.errors import UserError
from tests.support import (
    TINY,
    checkpoint,
    contents,
    dsprobe,
    execute,
    free_port,
    metrics,
    refusal,
    started,
    succeeds,
    tensors,
)

LONGER = [
    "--recipe",
    TINY,
    "--set",
    "model.dropout=0.1",
    "training.steps=200",
    "training.checkpoint_every=200",
]


def wait_for_step(run, process, step):
    log = run / "metrics.jsonl"
    while not (log.is_file() and f'"step": {step},' in log.read_text()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


def as_rank(rank, port):
    """What a launcher sets, so that a test can hold each rank's own process."""
    variables = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": 2,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }
    return {name: str(value) for name, value in variables.items()}


@pytest.mark.gpu
def test_sigterm_saves_and_the_same_command_ends_on_the_same_bits(new_run):
    unbroken = new_run.with_name("unbroken")
    succeeds("pretrain", *LONGER, "--run", unbroken)
    with started(["dsprobe", "pretrain", *LONGER, "--run", new_run]) as process:
        wait_for_step(new_run, process, 8)
        process.terminate()
        output, _ = process.communicate()
    (point,) = (new_run / "resume").iterdir()
    assert process.returncode == 143
    assert output.splitlines()[-1].startswith(f"Stopped and saved at step {int(point.name[5:])}.")

    succeeds("pretrain", *LONGER, "--run", new_run)
    torch.testing.assert_close(tensors(new_run, 200), tensors(unbroken, 200), rtol=0, atol=0)
    pd.testing.assert_frame_equal(metrics(new_run), metrics(unbroken), check_exact=True)
    assert not list((new_run / "resume").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_one_of_two_ranks_ends_both_with_a_message(new_run, number):
    command, port = ["dsprobe", "pretrain", *LONGER, "--run", new_run], free_port()
    shared_memory = set(Path("/dev/shm").glob("*deepspeed*"))
    with started(command, **as_rank(0, port)) as first, started(command, **as_rank(1, port)) as second:
        wait_for_step(new_run, first, 8)
        second.send_signal(number)
        output, _ = first.communicate(timeout=60)
        second.wait(timeout=60)
    assert "Traceback" not in output, output
    if number == signal.SIGTERM:
        assert (first.returncode, second.returncode, len(list(new_run.glob("resume/*")))) == (143, 143, 1)
    else:
        assert "Another rank has died" in output
    assert set(Path("/dev/shm").glob("*deepspeed*")) == shared_memory
    succeeds("verify", new_run)


def test_a_rank_that_falls_silent_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(ranks, "SILENCE_SECONDS", 0.2)
    with pytest.raises(UserError, match="Another rank has died"):
        ranks.Ranks(0, 2, torch.distributed.HashStore()).first_awaits_all("finished")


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


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def change_adams_count(path):
    path.write_text(path.read_text().replace('"adam_step": 20', '"adam_step": 21'))


def duplicate_step_10(path):
    shutil.copytree(path.with_name("step-0000010"), path, dirs_exist_ok=True)


def from_the_future(path):
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("checkpoints/step-0000020/optimizer.safetensors", flip_a_bit, "has changed"),
        ("checkpoints/step-0000020/model.safetensors", cut_short, "has changed"),
        ("checkpoints/step-0000020/state.json", change_adams_count, "has changed"),
        ("checkpoints/step-0000020", shutil.rmtree, "is missing"),
        ("checkpoints/step-0000020", duplicate_step_10, "is a duplicate"),
        ("tokens/tokens.bin", flip_a_bit, "changed"),
        ("tokens/spans-32-0.05/training.npy", flip_a_bit, "changed"),
        ("interventions/main/step-0000010/part-00000.parquet", cut_short, "is damaged"),
        ("interventions/main/cooccurrence.csv", cut_short, "has changed"),
        ("interventions/main/experiment.json", from_the_future, "has format version 2"),
        ("run.json", from_the_future, "has format version 2"),
    ],
)
def test_verifying_and_loading_both_find_damage(run_copy, file, damage, message):
    shutil.rmtree(run_copy / "interventions" / "main" / "step-0000020")
    succeeds("verify", run_copy)
    damage(run_copy / file)
    for found in (dsprobe("verify", run_copy), refusal("intervene", "--run", run_copy)):
        assert f"{run_copy / file} " in found
        assert message in found


def test_verify_finds_what_loading_would_not_look_for(tmp_path):
    run, text = tmp_path / "run", tmp_path / "text.txt"
    text.write_text("Birds fly! Fish swim!\n\nDogs bark! Cats purr!\n")
    succeeds("pretrain", "--recipe", TINY, "--run", run, "--corpus", text, "--set", "training.steps=2")
    tokens = run / "tokens" / "tokens.bin"
    times = tokens.stat()
    flip_a_bit(tokens)
    os.utime(tokens, ns=(times.st_atime_ns, times.st_mtime_ns))
    text.write_text("Other words! More!")
    shutil.rmtree(checkpoint(run, 2))
    heading, *faults = dsprobe("verify", run).splitlines()
    assert "3 fault(s)" in heading
    assert all(
        str(path) in fault for path, fault in zip([tokens, text, checkpoint(run, 2)], faults, strict=True)
    )


def results(run):
    """A fit's settings name its checkpoint's path, which differs between the runs."""
    found = {name: contents(run / name) for name in ("checkpoints", "interventions", "report", "finetune")}
    found["finetune"] = {
        path: data for path, data in found["finetune"].items() if path.name != "settings.json"
    }
    return found, metrics(run).to_json(double_precision=15), (run / "tokens" / "tokens.bin").read_bytes()


@pytest.mark.slow
def test_kill_9_at_21_moments_loses_nothing(tmp_path):
    """Three runs are each killed seven times, a seeded while after some file of a stage has appeared."""
    pretraining = ["model.dropout=0.1", "training.resume_minutes=0.0005"]
    finetuning = ["finetune.tasks=[swag]", "finetune.save_every=3", "swag.epochs=2", "swag.train_rows=64"]
    command = ["dsprobe", "study", "--recipe", TINY, "--set", *pretraining, *finetuning]
    execute([*command, "--run", tmp_path / "unbroken" / "run"])

    for seed in range(3):
        run, draws = tmp_path / str(seed) / "run", random.Random(seed)
        longest_waits = {
            ".tokens.draft": 0.3,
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

"""Signals, and ranks that die."""

import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

from dsprobe.runtime import ranks
from dsprobe.runtime.errors import UserError
from tests.support import TINY, free_port, metrics, started, succeeds, tensors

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


@pytest.mark.slow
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


@pytest.mark.exhaustive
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

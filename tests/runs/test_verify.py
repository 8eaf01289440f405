"""Damaged files."""

import os
import shutil

import pytest

from tests.support import TINY, checkpoint, dsprobe, refusal, succeeds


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

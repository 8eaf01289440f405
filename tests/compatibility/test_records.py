"""A release's records, under later settings and when they are damaged."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.compatibility.freeze import FINETUNING, TWO_MODELS
from tests.support import ROOT, contents, dsprobe, execute, succeeds, tensors

WITH_A_NEW_SETTING = f"""
import dsprobe.cli
from dsprobe.settings.recipe import Recipe

assert Recipe().added_later == Recipe().corpus.added_later == Recipe().lot.added_later == 7
for command in [
    "study --run runs/stopped-in-pretraining",
    "study --run runs/finished",
    "{FINETUNING} runs/stopped-in-finetuning",
    "intervene --run runs/named-models {TWO_MODELS}",
    "prepare --recipe inputs/recipe.yaml --run runs/newer",
    "pretrain --run runs/finished --set training.added_later=8",
]:
    try:
        dsprobe.cli.main(command.split())
    except SystemExit as stop:
        print("Outcome:", stop.code)
"""


@pytest.mark.slow
def test_old_runs_resume_after_a_setting_is_added_to_every_section(release):
    succeeds("prepare", "--recipe", "inputs/recipe.yaml", "--run", "runs/new")  # to lend its token store
    for package in ("dsprobe", "ds_configs"):
        shutil.copytree(ROOT / package, release / package)
    recipe, base = release / "dsprobe" / "settings" / "recipe.py", "class _Section(BaseModel):\n"
    recipe.write_text(recipe.read_text().replace(base, f"{base}    added_later: int = 7\n"))

    output = execute([sys.executable, "-c", WITH_A_NEW_SETTING], cwd=release)
    *outcomes, refusal = (line for line in output.splitlines() if line.startswith("Outcome:"))
    assert outcomes == ["Outcome: 0"] * 5
    assert "training.added_later was 7, now 8" in refusal
    assert "Reusing the token store" in output
    resumed, unbroken = Path("runs/stopped-in-pretraining"), Path("runs/finished")
    torch.testing.assert_close(tensors(resumed, 60), tensors(unbroken, 60), rtol=1e-3, atol=2e-5)
    assert not [path for path in release.glob("runs/**/*.json") if "added_later" in path.read_text()]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 99', "has format version 99"),
        ('"checksum"', '"edited": true, "checksum"', "has changed since it was written"),
        ("}\n", "", "is missing or damaged"),
    ],
    ids=["newer", "edited", "cut"],
)
@pytest.mark.parametrize(
    "record",
    [
        "run.json",
        "tokens/store.json",
        "tokens/spans-24-0.05/spans.json",
        "checkpoints/step-0000030/state.json",
        "interventions/main/experiment.json",
        "interventions/main/cooccurrence.json",
        "finetune/lot-step-0000030/settings.json",
    ],
)
def test_a_damaged_or_newer_record_is_refused_by_name_and_nothing_is_overwritten(
    release, record, old, new, message
):
    run = Path("runs/finished")
    (run / record).write_text((run / record).read_text().replace(old, new))
    before = contents(run)
    for command in (["verify", run], ["study", "--run", run]):
        assert f"{run / record} {message}" in dsprobe(*command)
    assert contents(run) == before

"""What a release offered is still offered. More may be added, but only as an option."""

import json
from pathlib import Path

import pytest

import analysis
import dsprobe
from tests.compatibility.freeze import built_in_recipes, public_surface
from tests.support import ROOT, observations


@pytest.fixture
def released(release):
    return json.loads((release / "surface.json").read_text())


def test_every_released_command_keeps_its_flags_and_needs_no_new_one(released):
    commands = json.loads(json.dumps(public_surface()["commands"]))
    assert len(released["commands"]) == 10
    for name, flags in released["commands"].items():
        assert {flag: commands[name].get(flag) for flag in flags} == flags
        assert not [flag for flag in commands[name] if flag not in flags and commands[name][flag]["required"]]


def test_every_released_setting_keeps_its_value_in_every_built_in_recipe(released):
    recipes = built_in_recipes()
    for name, settings in released["recipes"].items():
        assert {key: recipes[name].get(key, "gone") for key in settings} == settings


def test_every_released_function_keeps_its_arguments_and_needs_no_new_one(released):
    functions = public_surface()["functions"]
    for name, arguments in released["functions"].items():
        assert functions[name][: len(arguments)] == arguments
        assert not [each for each in functions[name][len(arguments) :] if "empty" in each[-1]]


def test_the_released_functions_keep_their_columns_and_their_error(release):
    rows = observations(Path("runs/finished"))
    keys, interval = ["contrast", "target", "measure"], ["estimate", "low", "high", "items"]
    assert set(analysis.estimates(rows)) >= {"step", *keys, *interval}
    assert set(analysis.trends(rows, margin=0.1)) >= {*keys, *interval, "verdict"}
    with pytest.raises(dsprobe.UserError):
        analysis.estimates(rows.drop(columns="sham_logp"))

    settings = {"trials.optimizer_state": "fresh", "trials.repeats": 1, "trials.backgrounds": 1}
    probed = dsprobe.probe(
        "inputs/step10", "inputs/facts.csv", corpus="inputs/world.jsonl", settings=settings
    )
    assert probed.dtypes[list(rows)].equals(rows.dtypes)
    with pytest.raises(dsprobe.UserError):
        dsprobe.probe("inputs/step10", "missing.csv", corpus="inputs/world.jsonl")


@pytest.mark.parametrize(
    "path",
    [
        *(f"launch/{script}.py" for script in ("pretrain", "intervene", "finetune_swag", "finetune_lot")),
        *(f"ds_configs/{config}.json" for config in ("base", "bf16")),
    ],
)
def test_the_files_that_commands_name_are_there(path):
    assert (ROOT / path).is_file()

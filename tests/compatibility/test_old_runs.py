"""Runs that a release stored are verified, resumed, extended and reported, with that release's numbers."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.compatibility.freeze import EXTENSIONS
from tests.support import contents, dsprobe, metrics, observations, succeeds, tensors

FINISHED = Path("runs/finished")
RUNS = ["finished", "stopped-in-pretraining", "stopped-among-trials", "stopped-in-finetuning", "named-models"]

# A stored table gives the same estimates anywhere. New work rounds differently on another processor.
FROM_STORED_TABLES = {"rtol": 1e-9, "atol": 1e-12}
FROM_NEW_WORK = {"rtol": 1e-3, "atol": 2e-5}


def assert_report_is_the_releases(run, outcome, name, tolerance):
    wanted_tables = sorted(Path("reports", outcome, name).glob("*.csv"))
    assert wanted_tables
    for path in wanted_tables:
        wanted = pd.read_csv(path).drop(columns="run")
        found = pd.read_csv(run / "report" / path.name)[list(wanted)]
        if "measure" in wanted:
            found = found[found["measure"] != "share"].reset_index(drop=True)
        if "experiment" in wanted:  # This one is begun by today's code, and so has today's estimator.
            found, wanted = (table[table["experiment"] != "estimated"] for table in (found, wanted))
        if tolerance is FROM_NEW_WORK and "measure" in wanted:  # Rounding can swap two near ranks.
            found, wanted = (
                table[~table["measure"].astype(str).str.contains("mrr")] for table in (found, wanted)
            )
        pd.testing.assert_frame_equal(found, wanted, obj=str(path), **tolerance)


def results_in(run):
    """Every file that holds work, and so must never be written again."""
    stored = contents(run)
    kinds = (".parquet", ".bin", ".npy")
    return {
        path: data
        for path, data in stored.items()
        if path.suffix in kinds or path.parts[0] == "checkpoints" or "predictions" in path.parts
    }


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_is_whole_and_reports_the_releases_numbers(release, name):
    run = Path("runs") / name
    succeeds("verify", run)
    succeeds("report", run)
    assert_report_is_the_releases(run, "stored", name, FROM_STORED_TABLES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stopped-in-pretraining", "stopped-among-trials"])
def test_a_stopped_study_ends_as_the_releases_unbroken_one(release, name):
    run = Path("runs") / name
    stored = results_in(run)
    succeeds("study", "--run", run)
    succeeds("verify", run)

    assert stored.items() < contents(run).items()
    torch.testing.assert_close(tensors(run, 60), tensors(FINISHED, 60), **FROM_NEW_WORK)
    pd.testing.assert_frame_equal(metrics(run), metrics(FINISHED), **FROM_NEW_WORK)
    found, wanted = (observations(each).filter(regex="^(?!.*_rank$)") for each in (run, FINISHED))
    pd.testing.assert_frame_equal(found[list(wanted)], wanted, rtol=0, atol=1e-4)
    assert_report_is_the_releases(run, "stored", "finished", FROM_NEW_WORK)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXTENSIONS)
def test_a_stored_run_is_extended_as_the_release_extended_it(release, name):
    run = Path("runs") / name
    stored = results_in(run)
    for command in [*EXTENSIONS[name], "verify {run}", "report {run}"]:
        succeeds(*command.format(run=run).split())
    assert stored.items() < contents(run).items()
    assert_report_is_the_releases(run, "extended", name, FROM_NEW_WORK)
    has_old_estimator = "began with the first release" in (run / "report" / "index.html").read_text("utf-8")
    assert has_old_estimator == (name == "named-models")


@pytest.mark.slow
def test_facts_that_have_moved_keep_the_items_that_the_release_drew(release):
    experiment = Path("runs/named-models/interventions/masked")
    stored = (experiment / "items.csv").read_bytes()
    moved = Path("inputs/facts.csv").rename("moved.csv")
    command = ["intervene", "--run", "runs/named-models", "--name", "masked", "--model", "inputs/masked"]
    succeeds(*command, "--facts", moved)
    assert (experiment / "items.csv").read_bytes() == stored


def test_a_part_that_a_released_run_has_lost_is_named(release, capsys):
    part = max(FINISHED.glob("interventions/main/step-*/part-*"))
    part.unlink()
    shutil.rmtree(FINISHED / "report", ignore_errors=True)
    succeeds("verify", FINISHED)  # With no receipt and no report, it may never have been made.
    assert f"Not there: {part}" in capsys.readouterr().out
    shutil.copytree(Path("reports/stored/finished"), FINISHED / "report")
    assert f"{part} is missing" in dsprobe("verify", FINISHED)

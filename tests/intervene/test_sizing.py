"""`dsprobe plan` as a command. tests/analysis/stats/test_planning.py has its statistics."""

import re
import shutil

import pandas as pd
import pytest

from tests.support import contents, refusal, succeeds


def test_half_the_width_takes_about_four_times_the_groups(tiny_run, capsys):
    table = pd.read_csv(tiny_run / "report" / "estimates.csv")
    pilot = table.query(
        "step == 30 and contrast == 'super>sub' and target == 'gap' and measure == 'net_pmi'"
    ).iloc[0]
    before, width = contents(tiny_run), pilot["high"] - pilot["low"]
    succeeds("plan", tiny_run, "--contrast", "super>sub", "--width", width / 2)
    said = capsys.readouterr().out
    groups, needed = (
        int(re.search(rf"^{name} +(\d+)", said, re.M)[1]) for name in ("the pilot", "the quickest")
    )
    assert 2 * groups < needed < 8 * groups
    assert re.search(r"^the quickest .* \d:\d\d:\d\d$", said, re.M)
    assert contents(tiny_run) == before

    succeeds("plan", tiny_run, "--contrast", "super>sub", "--width", 1.01 * width)
    assert "narrow enough" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--width", 0], "--width cannot be 0"),
        (["--width", "nan"], "--width cannot be nan"),
        (["--width", 1, "--name", "other"], "Choose a --name from: main"),
        (["--width", 1, "--contrast", "transfr"], "Did you mean transfer"),
    ],
)
def test_bad_arguments_are_refused(tiny_run, arguments, message):
    assert message in refusal("plan", tiny_run, *arguments)


def test_a_pilot_has_to_be_complete_at_a_trained_checkpoint(run_copy):
    for folder in sorted((run_copy / "interventions" / "main").glob("step-*"))[1:]:
        shutil.rmtree(folder)
    assert f"dsprobe intervene --run {run_copy}" in refusal("plan", run_copy, "--width", 1)

import json
import sys

import pytest
import torch

from benchmarks import pretraining
from benchmarks.bench import Bench, stock_inputs
from tests.reference import open_sampler
from tests.support import DEVICE, execute


def test_the_baseline_with_its_head_on_targets_has_the_stock_loss(tiny_run):
    model = Bench(tiny_run, None, "tiny").model().eval().to(DEVICE)
    inputs = stock_inputs(open_sampler(tiny_run).training_batch(0, 1, 4))
    torch.testing.assert_close(pretraining.HeadOnTargets(model)(**inputs)["loss"], model(**inputs).loss)


@pytest.mark.exhaustive
def test_the_command_prints_a_ratio():
    options = ["--tokenizer", "from-corpus", "--rounds", 1, "--json"]
    result = json.loads(execute([sys.executable, "-m", "benchmarks", "batches", *options]).splitlines()[-1])
    ours, theirs = result["sides"]
    assert result["ratio"] == pytest.approx(theirs["seconds"] / ours["seconds"])

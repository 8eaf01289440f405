import json
import subprocess
import sys

import pytest
import torch

from benchmarks import pretraining
from benchmarks.bench import Bench, stock_inputs
from dsprobe.objectives.causal import CAUSAL
from dsprobe.objectives.sampling import BatchSampler
from tests.reference import open_sampler
from tests.support import DEVICE, ROOT


def test_the_baseline_with_its_head_on_targets_has_the_stock_loss(tiny_run):
    model = Bench(tiny_run, None, "tiny").model().eval().to(DEVICE)
    inputs = stock_inputs(open_sampler(tiny_run).training_batch(0, 1, 4))
    torch.testing.assert_close(pretraining.HeadOnTargets(model)(**inputs)["loss"], model(**inputs).loss)


def test_the_causal_baseline_has_dsprobes_loss(tiny_run):
    model = Bench(tiny_run, None, "tiny", is_causal=True).model().eval().to(DEVICE)
    batch = BatchSampler(open_sampler(tiny_run).corpus, CAUSAL).training_batch(0, 1, 4)
    ours = CAUSAL.text_losses(model, batch).share(batch.target_count, len(batch))
    torch.testing.assert_close(ours, model(**stock_inputs(batch, is_causal=True)).loss)


@pytest.mark.exhaustive
def test_the_command_prints_a_ratio_and_only_json():
    options = ["--tokenizer", "from-corpus", "--rounds", "1", "--json"]
    result = json.loads(
        subprocess.check_output([sys.executable, "-m", "benchmarks", "batches", *options], cwd=ROOT)
    )
    ours, theirs = result["sides"]
    assert result["ratio"] == pytest.approx(theirs["seconds"] / ours["seconds"])

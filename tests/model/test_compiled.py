"""The compiled training pass against stock transformers. Inductor needs a compiler, and is exhaustive."""

import json
import shutil

import numpy as np
import pytest
import torch

from dsprobe.model import compiled
from dsprobe.model.dropout import Dropout
from tests.model.test_fast_pass import (
    assert_same_loss_and_gradients,
    fast_loss,
    make_batch,
    make_model,
    stock_loss,
)
from tests.reference import open_sampler
from tests.support import TINY, checkpoint, refusal, succeeds, tensors

pytestmark = pytest.mark.gpu

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def uncompiled(model, layer=compiled._layer):
    """The same shapes and operations, without the seconds that tracing takes."""
    model.bert.compiled_layer = layer
    return model


@pytest.mark.parametrize("backend", ["none", pytest.param("inductor", marks=pytest.mark.exhaustive)])
def test_its_loss_and_gradients_are_stocks(backend):
    model, batch = uncompiled(make_model(**NO_DROPOUT)), make_batch()
    if backend == "inductor":
        compiled.use_compiled_pass(model.bert)
    assert_same_loss_and_gradients(
        model, fast_loss(model, batch, dropout=Dropout(0)), stock_loss(model, batch)
    )


@pytest.mark.parametrize("rate", NO_DROPOUT)
def test_each_dropout_is_kept_and_follows_its_key(rate):
    model, batch = uncompiled(make_model(**NO_DROPOUT | {rate: 0.3})), make_batch()
    first, other, again = (fast_loss(model, batch, dropout=Dropout(key)).item() for key in (0, 1, 0))
    assert first == again != other
    ours = [fast_loss(model, batch, dropout=Dropout(key)).item() for key in range(150)]
    theirs = [stock_loss(model.train(), batch).item() for _ in range(150)]
    assert np.mean(ours) == pytest.approx(np.mean(theirs), abs=4 * np.std(theirs) * (2 / 150) ** 0.5)
    assert np.std(ours) == pytest.approx(np.std(theirs), rel=0.3)


def test_many_batches_have_few_shapes(tiny_run):
    shapes, sampler = set(), open_sampler(tiny_run)

    def noting(layer, hidden, context, queries, *_):
        shapes.add((hidden.shape, context.shape, queries.to_block.shape))
        return hidden

    bert = uncompiled(make_model(), noting).bert
    bert.resize_token_embeddings(len(sampler.corpus.tokenizer), mean_resizing=False)
    batches = [sampler.training_batch(0, step, 256) for step in range(1, 41)]
    for batch in batches:
        compiled.encode_compiled(bert, batch, batch.labels >= 0, Dropout(0))
    assert len(shapes) <= 6 < len({batch.lengths.sum() for batch in batches})


@pytest.mark.exhaustive
def test_a_compiled_run_trains_as_an_eager_one_and_resumes(tiny_run, run_copy):
    shutil.rmtree(checkpoint(run_copy, 30))
    with torch.compiler.set_stance(force_backend="aot_eager"):
        succeeds("pretrain", "--run", run_copy, "--set", "engine.compile=true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    torch.testing.assert_close(tensors(run_copy, 30), tensors(tiny_run, 30), rtol=0, atol=2e-5)
    assert json.loads((run_copy / "run.json").read_text())["recipe"]["engine"]["compile"]


def test_only_bert_is_compiled(new_run):
    settings = ["engine.compile=true", "model.architecture=gpt2"]
    assert "Only BERT" in refusal("pretrain", "--recipe", TINY, "--run", new_run, "--set", *settings)

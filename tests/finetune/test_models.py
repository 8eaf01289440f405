"""The model that a fine-tuning starts from."""

import torch
from safetensors.torch import load_file

from tests.support import succeeds
from tests.tiny_models import save_tiny_model


def test_each_seed_draws_a_new_head_even_where_the_old_one_would_fit(swag, tmp_path):
    start = save_tiny_model(tmp_path / "start", "bert", "AutoModelForMultipleChoice")
    unmoving = ["swag.learning_rate=1e-30", "--epochs", 1, "--seeds", 0, 1]
    succeeds("finetune", "swag", *swag, *unmoving, "--model", start, "--run", tmp_path / "run")
    old = load_file(start / "model.safetensors")
    first, second = map(load_file, (tmp_path / "run" / "finetune").glob("*/model/model.safetensors"))

    heads = [each["classifier.weight"] for each in (old, first, second)]
    assert all(
        (one - other).abs().max() > 0.1 for one, other in zip(heads, heads[1:] + heads[:1], strict=True)
    )
    body = [name for name in old if name.startswith("bert.")]
    torch.testing.assert_close({name: first[name] for name in body}, {name: old[name] for name in body})

"""Running a model through transformers' own forward pass, for architectures that have no fast one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsprobe.model.attention import kernels_for_any_shape
from dsprobe.model.dropout import Dropout
from dsprobe.model.encoder import to_device
from dsprobe.model.linear import fast_linears
from dsprobe.model.rows import Rows


def stock_inputs(model: Any, rows: Rows) -> dict[str, Tensor]:
    """The keyword arguments of the model's forward pass, each (rows, longest row), on its device."""
    width = rows.lengths.max()
    inputs = {"input_ids": rows.tokens, "attention_mask": rows.is_token.astype(int)}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = rows.segments
    return {name: to_device(array[:, :width], model.device) for name, array in inputs.items()}


def stock_word_logits(model: Any, rows: Rows, is_read: np.ndarray, dropout: Dropout | None) -> Tensor:
    """(marked positions, vocabulary): the logits where `is_read` (rows, width) is true.

    A hook hands the output layer those positions alone, which saves most of its cost.
    """
    inputs = stock_inputs(model, rows)
    read_indices = to_device(np.flatnonzero(is_read[:, : rows.lengths.max()]), model.device)
    was_narrowed = False

    def only_where_read(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        nonlocal was_narrowed
        was_narrowed = True
        return arguments[0].flatten(0, 1).index_select(0, read_indices)[None]

    with stock_mode(model, dropout), model.get_output_embeddings().register_forward_pre_hook(only_where_read):
        logits = model(**inputs).logits.flatten(0, 1)
    # A few heads multiply by the layer's weight without calling it.
    return logits if was_narrowed else logits.index_select(0, read_indices)


@contextmanager
def stock_mode(model: Any, dropout: Dropout | None) -> Iterator[None]:
    """For one forward pass: training mode with masks seeded by `dropout`, or evaluation mode without it."""
    model.train(dropout is not None)
    with torch.random.fork_rng(devices=[]), fast_linears(model.device), kernels_for_any_shape():
        if dropout:
            torch.default_generator.manual_seed(dropout.seed)
        yield

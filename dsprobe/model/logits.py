"""A model's logits, only at the positions that are read."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import BertForPreTraining

from dsprobe.model.bert import has_fast_pass
from dsprobe.model.compiled import encode_compiled, has_compiled_pass
from dsprobe.model.dropout import Dropout
from dsprobe.model.encoder import encode, to_device
from dsprobe.model.linear import apply_linear
from dsprobe.model.rows import Rows
from dsprobe.model.stock import stock_word_logits


def word_logits(model: Any, rows: Rows, is_read: np.ndarray, dropout: Dropout | None = None) -> Tensor:
    """(positions, vocabulary) where `is_read`. This is the seam between BERT and other architectures."""
    if has_fast_pass(model.config):
        return _word_head(model, _encode(model, rows, is_read, dropout))
    return stock_word_logits(model, rows, is_read, dropout)


def _encode(model: BertForPreTraining, rows: Rows, is_read: np.ndarray, dropout: Dropout | None) -> Tensor:
    if dropout and has_compiled_pass(model.bert):
        return encode_compiled(model.bert, rows, is_read, dropout)
    return encode(model.bert, rows, is_read, dropout)


def _word_head(model: BertForPreTraining, hidden: Tensor) -> Tensor:
    return apply_linear(model.cls.predictions.decoder, model.cls.predictions.transform(hidden))


def word_and_order_logits(
    model: BertForPreTraining, rows: Rows, is_target: np.ndarray, is_pair: np.ndarray, dropout: Dropout | None
) -> tuple[Tensor, Tensor]:
    """(targets, vocabulary) and (pairs, 2), from one pass. A pair's order is read at its first token."""
    is_read = is_target.copy()
    is_read[:, 0] = is_pair
    hidden = _encode(model, rows, is_read, dropout)
    at_targets = hidden.index_select(0, to_device(np.flatnonzero(is_target[is_read]), model.device))
    at_starts = hidden.index_select(0, to_device(np.flatnonzero(~is_target[is_read]), model.device))
    pooled = torch.tanh(model.bert.pooler.dense(at_starts))
    return _word_head(model, at_targets), model.cls.seq_relationship(pooled)

"""The one loss of pre-training and interventions: masked words plus sentence order."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import BertForPreTraining

from dsprobe.corpus.batches import NO_LABEL, Batch
from dsprobe.model.dropout import Dropout
from dsprobe.model.encoder import encode, to_device


@dataclass(frozen=True)
class Losses:
    mlm: Tensor  # for each target, in the order of `labels[labels != NO_LABEL]`
    sop: Tensor  # for each row that has an order
    sop_correct: Tensor

    def share(self, global_target_count: int, global_pair_count: int) -> Tensor:
        """These rows' part of the whole batch's loss. Parts add up, however the batch is split."""
        return self.mlm.sum() / max(global_target_count, 1) + self.sop.sum() / max(global_pair_count, 1)


def batch_losses(model: BertForPreTraining, batch: Batch, dropout: Dropout | None = None) -> Losses:
    device = model.device
    is_target, is_pair = batch.labels != NO_LABEL, batch.swapped != NO_LABEL
    is_read = is_target.copy()
    is_read[:, 0] = is_pair
    hidden = encode(model.bert, batch, is_read, dropout)

    at_targets = hidden.index_select(0, to_device(np.flatnonzero(is_target[is_read]), device))
    at_starts = hidden.index_select(0, to_device(np.flatnonzero(~is_target[is_read]), device))
    word_logits = model.cls.predictions(at_targets).float()
    order_logits = model.cls.seq_relationship(torch.tanh(model.bert.pooler.dense(at_starts))).float()
    swapped = to_device(batch.swapped[is_pair], device)
    return Losses(
        mlm=functional.cross_entropy(
            word_logits, to_device(batch.labels[is_target], device), reduction="none"
        ),
        sop=functional.cross_entropy(order_logits, swapped, reduction="none"),
        sop_correct=order_logits.argmax(dim=1) == swapped,
    )

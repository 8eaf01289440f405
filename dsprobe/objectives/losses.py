"""The one loss of pre-training and interventions: masked words plus sentence order."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dsprobe.model.dropout import Dropout
from dsprobe.model.encoder import to_device
from dsprobe.model.logits import word_and_order_logits, word_logits
from dsprobe.objectives.batches import NO_LABEL, Batch


@dataclass(frozen=True)
class Losses:
    mlm: Tensor  # for each target, in the order of `labels[labels != NO_LABEL]`
    sop: Tensor  # for each row that has an order
    sop_correct: Tensor

    def share(self, global_target_count: int, global_pair_count: int) -> Tensor:
        """These rows' part of the whole batch's loss. Parts add up, however the batch is split."""
        return self.mlm.sum() / max(global_target_count, 1) + self.sop.sum() / max(global_pair_count, 1)


def batch_losses(model: Any, batch: Batch, dropout: Dropout | None = None) -> Losses:
    is_target, is_pair = batch.labels != NO_LABEL, batch.swapped != NO_LABEL
    if is_pair.any():
        words, orders = word_and_order_logits(model, batch, is_target, is_pair, dropout)
    else:
        words = word_logits(model, batch, is_target, dropout)
        orders = words.new_zeros(0, 2)
    labels, swapped = (
        to_device(each, model.device) for each in (batch.labels[is_target], batch.swapped[is_pair])
    )
    return Losses(
        mlm=_CrossEntropy.apply(words.float(), labels),
        sop=functional.cross_entropy(orders.float(), swapped, reduction="none"),
        sop_correct=orders.argmax(dim=1) == swapped,
    )


class _CrossEntropy(torch.autograd.Function):
    """For each row, overwriting the logits. torch's own takes three more blocks of their size."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        shifted = logits.detach().sub_(logits.amax(dim=1, keepdim=True))
        chosen = shifted.gather(1, labels[:, None])
        odds = shifted.exp_()
        totals = odds.sum(dim=1, keepdim=True)
        context.save_for_backward(odds, totals, labels[:, None])
        return (totals.log() - chosen)[:, 0]

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        (odds, totals, labels), weights = context.saved_tensors, upstream[0][:, None]
        return odds.mul_(weights / totals).scatter_add_(1, labels, -weights), None

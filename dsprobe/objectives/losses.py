"""The losses that pre-training and interventions share: of words, and of sentence order."""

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
    words: Tensor  # (targets,), in the order of `labels[labels != NO_LABEL]`
    orders: Tensor  # (pairs,), for the rows that have an order
    is_order_right: Tensor  # (pairs,)

    def share(self, global_target_count: int, global_pair_count: int) -> Tensor:
        """These rows' part of the whole batch's loss. Parts add up, however the batch is split."""
        return self.words.sum() / max(global_target_count, 1) + self.orders.sum() / max(global_pair_count, 1)


def word_losses(model: Any, batch: Batch, dropout: Dropout | None = None) -> Losses:
    logits = word_logits(model, batch, batch.labels != NO_LABEL, dropout)
    losses = _of_words(logits, batch)
    return Losses(losses, orders=losses.new_zeros(0), is_order_right=losses.new_zeros(0, dtype=torch.bool))


def word_and_order_losses(model: Any, batch: Batch, dropout: Dropout | None = None) -> Losses:
    is_pair = batch.swapped != NO_LABEL
    words, orders = word_and_order_logits(model, batch, batch.labels != NO_LABEL, is_pair, dropout)
    swapped = to_device(batch.swapped[is_pair], model.device)
    return Losses(
        words=_of_words(words, batch),
        orders=functional.cross_entropy(orders.float(), swapped, reduction="none"),
        is_order_right=orders.argmax(dim=1) == swapped,
    )


def _of_words(logits: Tensor, batch: Batch) -> Tensor:
    return _CrossEntropy.apply(
        logits.float(), to_device(batch.labels[batch.labels != NO_LABEL], logits.device)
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

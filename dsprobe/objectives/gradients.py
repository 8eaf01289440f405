"""A batch's gradient, taken outside the engine so that it can be used again."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dsprobe.model.dropout import Dropout
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.losses import batch_losses

# Computes one micro-batch's part of the whole batch's loss.
LossShare = Callable[[], Tensor]


def gradient(model: nn.Module, shares: Iterable[LossShare]) -> list[Tensor]:
    """The gradient of a sum of shares, taken behind the engine's back so that it can be used again."""
    parameters = list(model.parameters())
    total = [torch.zeros_like(parameter) for parameter in parameters]
    for share in shares:
        torch._foreach_add_(total, torch.autograd.grad(share(), parameters, materialize_grads=True))
    return total


def rows_at_once(model: Any) -> int:
    """No setting, because dropout masks follow the split and one for memory must not change a result."""
    return 16 if model.device.type == "cpu" else 64


def batch_gradient(model: Any, rows: Batch, global_target_count: int, *key: int | str) -> list[Tensor]:
    def share(index: int, part: Batch) -> Tensor:
        return batch_losses(model, part, Dropout(*key, index)).share(global_target_count, len(rows))

    return gradient(model, (partial(share, *each) for each in enumerate(rows.split(rows_at_once(model)))))

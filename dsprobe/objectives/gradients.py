"""A batch's gradient, taken outside the engine so that it can be used again."""

from typing import Any

import torch
from torch import Tensor

from dsprobe.model.dropout import Dropout
from dsprobe.model.parameters import trained_parameters
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.objective import Objective


def rows_at_once(model: Any) -> int:
    """No setting, because dropout masks follow the split and one for memory must not change a result."""
    return 16 if model.device.type == "cpu" else 64


def batch_gradient(
    model: Any, objective: Objective, batch: Batch, global_target_count: int, *dropout_key: int | str
) -> list[Tensor]:
    """A tensor for each trained parameter. The words' loss is divided by `global_target_count`."""
    parameters = list(trained_parameters(model).values())
    total = [torch.zeros_like(parameter) for parameter in parameters]
    for number, rows in enumerate(batch.split(rows_at_once(model))):
        losses = objective.text_losses(model, rows, Dropout(*dropout_key, number))
        share = losses.share(global_target_count, global_pair_count=len(batch))
        torch._foreach_add_(total, torch.autograd.grad(share, parameters, materialize_grads=True))
    return total

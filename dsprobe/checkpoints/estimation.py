"""Adam's state for a model that came without one. A fresh Adam would take a sign step, far too large."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from dsprobe.checkpoints.training_state import TrainingState
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.gradients import batch_gradient
from dsprobe.objectives.objective import Objective

_BIAS_CORRECTION_SPENT = 10_000_000  # steps


def estimate_state(
    model: Any, objective: Objective, fresh: TrainingState, batches: Iterable[Batch], clipping: float
) -> TrainingState:
    """The second moment is the mean squared gradient, clipped as Adam would see it; the first stays 0."""
    squares = [torch.zeros_like(parameter) for parameter in model.parameters() if parameter.requires_grad]
    count = 0
    for count, batch in enumerate(batches, start=1):
        gradient = batch_gradient(model, objective, batch, batch.target_count, "estimation", count)
        norm = float(torch.nn.utils.get_total_norm(gradient))
        scale = min(clipping / (norm + 1e-6), 1.0) if clipping else 1.0
        torch._foreach_addcmul_(squares, gradient, gradient, value=scale**2)
    torch._foreach_div_(squares, count)
    moments = fresh.moments | {"exp_avg_sq": dict(zip(fresh.weights, squares, strict=True))}
    return replace(fresh, moments=moments, adam_step=_BIAS_CORRECTION_SPENT)

"""Which parameters are trained, and which of them take weight decay."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


def trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """By name, without the frozen ones, such as a table of sinusoidal positions."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def decay_groups(model: nn.Module, decays: Mapping[str, float] | None = None) -> list[dict[str, Any]]:
    """By `decays`, if another trainer chose them. Otherwise the vectors (biases and norms) take none."""
    named = trained_parameters(model)
    if decays is not None:
        return [
            {"params": [named[name] for name in named if decays[name] == decay], "weight_decay": decay}
            for decay in sorted({decays[name] for name in named})
        ]
    return [
        {"params": [parameter for parameter in named.values() if parameter.ndim > 1]},
        {"params": [parameter for parameter in named.values() if parameter.ndim <= 1], "weight_decay": 0.0},
    ]


def untrained_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Copies of what else a checkpoint has to hold: frozen parameters, and buffers that are saved."""
    trained = set(map(id, trained_parameters(model).values()))
    return {
        name: tensor.detach().clone()
        for name, tensor in model.state_dict(keep_vars=True).items()
        if id(tensor) not in trained
    }

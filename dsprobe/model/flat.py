"""A model's trained parameters end to end in one vector, so that an update is a few long operations."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from dsprobe.model.parameters import trained_parameters

_ALIGNMENT = 64  # elements. Matrix routines are faster from such an address, and may round by it.


class FlatLayout:
    """Where each parameter lies. Those of one of `groups` are neighbours."""

    def __init__(self, model: nn.Module, groups: Sequence[Sequence[nn.Parameter]]) -> None:
        self._parameters, self._starts = trained_parameters(model), {}
        self.size, self.group_bounds = 0, []
        for group in groups:
            start = self.size
            for parameter in group:
                self._starts[parameter] = self.size
                self.size += math.ceil(parameter.numel() / _ALIGNMENT) * _ALIGNMENT
            self.group_bounds.append((start, self.size))

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """By name and in the model's order. `flat` is (size,), or (copies, size) for views (copies, ...)."""
        return {
            name: flat.narrow(-1, self._starts[each], each.numel()).view((*flat.shape[:-1], *each.shape))
            for name, each in self._parameters.items()
        }

    @torch.no_grad()
    def flattened(self, tensors: Mapping[str, Tensor], device: torch.device) -> Tensor:
        """Tensors that are all 0 take no memory."""
        if not any(tensors[name].any() for name in self._parameters):
            return torch.zeros(1, device=device).expand(self.size)
        flat = torch.zeros(self.size, device=device)
        for name, view in self.views(flat).items():
            view.copy_(tensors[name])
        return flat

    def point_at(self, views: Mapping[str, Tensor]) -> None:
        """Make these the model's weights, without copying them."""
        for name, parameter in self._parameters.items():
            parameter.data = views[name]

    @contextmanager
    def holding(self, views: Mapping[str, Tensor]) -> Iterator[None]:
        before = {name: parameter.data for name, parameter in self._parameters.items()}
        self.point_at(views)
        try:
            yield
        finally:
            self.point_at(before)

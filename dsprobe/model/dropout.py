"""Dropout whose masks depend on a key alone, so that there is no random state to save or roll back."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsprobe.runtime.devices import uses_gpu
from dsprobe.runtime.seeds import derive_seed

_LEVELS = 2**16


class Dropout:
    """The masks of one forward pass. Make a new one for each pass; the same key gives the same masks."""

    def __init__(self, *key: int | str) -> None:
        self.seed = derive_seed("dropout", *key)
        self._bits = np.random.SFC64(self.seed)
        # On a GPU the fused kernels draw from the device's own generator.
        if uses_gpu():
            torch.cuda.manual_seed(self.seed)

    def __call__(self, values: Tensor, rate: float) -> Tensor:
        if not rate:
            return values
        if not values.is_cpu:
            return functional.dropout(values, rate)
        # Sixteen random bits a value are many times cheaper than torch's CPU masks.
        count, threshold = values.numel(), round(rate * _LEVELS)
        kept = self._bits.random_raw(-(-count // 4)).view(np.uint16)[:count] >= threshold
        mask = torch.from_numpy(kept.view(np.uint8)).view(values.shape)
        return (values * mask).mul_(_LEVELS / (_LEVELS - threshold))

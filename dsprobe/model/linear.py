"""Linear layers at the full speed of an AMD processor.

torch multiplies fp32 matrices with Intel's MKL, which leaves AVX-512 unused there. oneDNN, which torch also
carries, uses it and is twice as fast, in the same precision.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ONEDNN = "DSPROBE_ONEDNN"  # 0 or 1, to overrule the choice

# oneDNN builds a kernel for each new shape, which only a product of this many terms repays.
_FEWEST_TERMS = 50_000_000

# Without padding nearly every batch has a new shape, and the kernels that are kept take a megabyte each.
for _cache_size in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache_size, "96")


def apply_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _linear(inputs, layer.weight, layer.bias)


def fast_linears(device: torch.device) -> AbstractContextManager[Any]:
    """The same for the layers that a stock model calls."""
    return _Rerouting() if device.type == "cpu" and prefers_onednn() else nullcontext()


def prefers_onednn() -> bool:
    """By the processor and never by timing, so that one machine always gives the same bits."""
    return os.environ[ONEDNN] == "1" if ONEDNN in os.environ else _is_amd_with_avx512()


@cache
def _is_amd_with_avx512() -> bool:
    with suppress(OSError):
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        is_there = hasattr(torch.ops.mkldnn, "_linear_pointwise")
        return is_amd and is_there and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return False


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_worth_it = inputs.is_cpu and inputs.numel() * len(weight) >= _FEWEST_TERMS and prefers_onednn()
    if is_worth_it and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])
    return functional.linear(inputs, weight, bias)


def onednn_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias."""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), outputs = context.saved_tensors, upstream[0].contiguous()
        of_bias = outputs.sum(dim=0) if context.needs_input_grad[2] else None
        # oneDNN copies a transposed left operand. With many rows, transposing the result costs less.
        if outputs.numel() > inputs.numel() + 2 * weight.numel():
            of_weight = onednn_product(inputs.T, outputs.T).T.contiguous()
        else:
            of_weight = onednn_product(outputs.T, inputs.T)
        return onednn_product(outputs, weight.T), of_weight, of_bias


class _Rerouting(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear and not kwargs:
            return _linear(*args)
        if function is torch.addmm and not kwargs and args[0].ndim == 1:  # GPT-2's layers
            return _linear(args[1], args[2].T, args[0])
        return function(*args, **(kwargs or {}))

"""Self-attention over rows that lie end to end, with no padding between them."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from dsprobe.model.dropout import Dropout

# Takes queries, keys and values, each (tokens, heads, head size), and returns one vector for each query.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def kernels_for_any_shape() -> AbstractContextManager[None]:
    """Leaves out cuDNN's attention, which builds a plan for each new shape at the cost of many steps."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def by_shape(
    query_counts: np.ndarray, key_counts: np.ndarray, dropout: Dropout | None, rate: float
) -> Attend:
    """For a CPU: neighbouring rows of one shape go together, which takes no padding, mask or gather."""
    shapes = itertools.groupby(zip(query_counts.tolist(), key_counts.tolist(), strict=True))
    groups = [(len(list(rows)), queries, keys) for (queries, keys), rows in shapes]
    query_sizes = [rows * queries for rows, queries, _ in groups]
    key_sizes = [rows * keys for rows, _, keys in groups]

    def attend_group(rows: int, *packed: Tensor) -> Tensor:
        query, key, value = (tensor.unflatten(0, (rows, -1)).transpose(1, 2) for tensor in packed)
        if dropout and rate:
            weights = ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(dim=-1)
            context = dropout(weights, rate) @ value
        else:
            context = functional.scaled_dot_product_attention(query, key, value)
        return context.transpose(1, 2).flatten(0, 1)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = zip(
            groups, query.split(query_sizes), key.split(key_sizes), value.split(key_sizes), strict=True
        )
        return torch.cat([attend_group(rows, *packed) for (rows, _, _), *packed in parts])

    return attend


def in_one_block(
    query_counts: np.ndarray, key_counts: np.ndarray, rate: float, device: torch.device
) -> Attend:
    """For a GPU, where a kernel launch for each shape would cost more than padding this one operation."""
    is_query, is_key = (np.arange(counts.max()) < counts[:, None] for counts in (query_counts, key_counts))
    query_places, key_places = (
        torch.from_numpy(np.flatnonzero(is_real)).to(device, non_blocking=True)
        for is_real in (is_query, is_key)
    )
    mask = torch.from_numpy(is_key[:, None, None, :]).to(device, non_blocking=True)

    def padded(packed: Tensor, places: Tensor, shape: tuple[int, ...]) -> Tensor:
        block = packed.new_zeros(shape[0] * shape[1], *packed.shape[1:]).index_copy_(0, places, packed)
        return block.unflatten(0, shape).transpose(1, 2)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        with kernels_for_any_shape():
            context = functional.scaled_dot_product_attention(
                padded(query, query_places, is_query.shape),
                padded(key, key_places, is_key.shape),
                padded(value, key_places, is_key.shape),
                attn_mask=mask,
                dropout_p=rate,
            )
        return context.transpose(1, 2).flatten(0, 1).index_select(0, query_places)

    return attend


def plan_attention(
    query_counts: np.ndarray,
    key_counts: np.ndarray,
    dropout: Dropout | None,
    rate: float,
    device: torch.device,
) -> Attend:
    if device.type == "cpu":
        return by_shape(query_counts, key_counts, dropout, rate)
    return in_one_block(query_counts, key_counts, rate if dropout else 0.0, device)

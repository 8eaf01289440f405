"""Which parameter each number in a Trainer's optimizer.pt stands for. The file has no names."""

import re
from collections.abc import Iterator
from typing import Any

from torch import nn

from dsprobe.model.parameters import trained_parameters

# What takes no weight decay, beside `nn.LayerNorm`: today, and in most of transformers 4.
_UNDECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|\.)norm($|\.)|_norm($|\.)", re.IGNORECASE)
_FORMERLY_UNDECAYED = re.compile("bias")
# In transformers 4 these came before their siblings (RoBERTa and its kin, XLM-RoBERTa-XL, CodeGen).
_FORMERLY_FIRST = ("word_embeddings", "position_embeddings", "self_attn_layer_norm", "qkv_proj")


def possible_groups(model: Any, group_count: int) -> Iterator[list[list[str]]]:
    """Each way in which a release of the Trainer lists the names in its groups, beginning with today's."""
    for names in (list(trained_parameters(model)), _former_order(model)):
        if group_count == 1:
            yield [names]
        else:
            yield _by_decay(model, names, _UNDECAYED)
            yield _by_decay(model, names, _FORMERLY_UNDECAYED)


def _by_decay(model: nn.Module, names: list[str], undecayed_name: re.Pattern[str]) -> list[list[str]]:
    norms = {name for name, module in model.named_modules() if isinstance(module, nn.LayerNorm)}
    undecayed = {name for name in names if name.rpartition(".")[0] in norms or undecayed_name.search(name)}
    return [[name for name in names if name not in undecayed], [name for name in names if name in undecayed]]


def _former_order(model: Any) -> list[str]:
    """Today's names in the order of transformers 4, where the body also came before any head."""
    first = (model.base_model_prefix, *_FORMERLY_FIRST)

    def rank(named_child: tuple[str, nn.Module]) -> int:
        name, _ = named_child
        return first.index(name) if name in first else len(first)

    def parameters_of(module: nn.Module) -> Iterator[nn.Parameter]:
        yield from module.parameters(recurse=False)
        for _, child in sorted(module.named_children(), key=rank):
            yield from parameters_of(child)

    names = {parameter: name for name, parameter in trained_parameters(model).items()}
    return [names[parameter] for parameter in dict.fromkeys(parameters_of(model)) if parameter in names]

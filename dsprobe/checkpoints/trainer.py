"""The optimizer state in a checkpoint of transformers' Trainer."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from dsprobe.checkpoints.adam import adam_settings, for_parameters, mismatch
from dsprobe.checkpoints.inert import load_inert
from dsprobe.checkpoints.training_state import ADAM_MOMENTS, SavedOptimizer, TrainingState
from dsprobe.runtime.console import say

OPTIMIZER = "optimizer.pt"

_ARGUMENTS = "training_args.bin"
_UNDECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|\.)norm($|\.)|_norm($|\.)")


def read_trainer_state(folder: Path, model: Any, step: int) -> SavedOptimizer:
    path = folder / OPTIMIZER
    saved = load_inert(path)
    if not (isinstance(saved, dict) and {"state", "param_groups"} <= saved.keys()):
        raise mismatch(path, "it is not an optimizer's state")
    groups, states = saved["param_groups"], saved["state"]
    settings = adam_settings(path, groups, list(states.values()))

    # The file numbers its parameters, so their names come from grouping them as the Trainer does.
    names = _grouped_names(_as_trained(model), len(groups))
    if [len(group["params"]) for group in groups] != [len(each) for each in names]:
        found = sum(len(group["params"]) for group in groups)
        raise mismatch(path, f"it has {found} parameters in {len(groups)} groups, not {sum(map(len, names))}")
    by_name: dict[str, Any] = {}
    decays: dict[str, float] = {}
    for group, of_group in zip(groups, names, strict=True):
        decays |= dict.fromkeys(of_group, float(group["weight_decay"]))
        by_name |= {name: states[n] for name, n in zip(of_group, group["params"], strict=True) if n in states}
    moments = {
        moment: for_parameters(path, model, {name: state[moment] for name, state in by_name.items()})
        for moment in ADAM_MOMENTS
    }
    weights = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    adam_step = int(max(state.get("step", groups[0].get("step", 0)) for state in states.values()))
    return SavedOptimizer(
        TrainingState(weights, moments, step, adam_step), settings | _clipping(folder), decays
    )


def _as_trained(model: Any) -> nn.Module:
    """The class that was saved may have heads that the probed one lacks."""
    trained = getattr(transformers, (model.config.architectures or [""])[0], type(model))
    with torch.device("meta"):
        return trained(model.config)


def _grouped_names(model: nn.Module, groups: int) -> list[list[str]]:
    names = [name for name, _ in model.named_parameters()]
    norms = {name for name, module in model.named_modules() if isinstance(module, nn.LayerNorm)}
    undecayed = [
        name for name in names if name.rpartition(".")[0] in norms or _UNDECAYED.search(name.lower())
    ]
    return [names] if groups == 1 else [[name for name in names if name not in undecayed], undecayed]


def _clipping(folder: Path) -> dict[str, float]:
    arguments = load_inert(folder / _ARGUMENTS) if (folder / _ARGUMENTS).is_file() else None
    match getattr(arguments, "state", None):
        case {"max_grad_norm": limit}:
            return {"clipping": max(float(limit or 0), 0)}
    say(f"{folder} does not say how gradients were clipped, so training.clipping holds.")
    return {}

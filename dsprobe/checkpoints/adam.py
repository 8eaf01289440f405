"""Checking that another trainer's optimizer makes the update that the probing engine would."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dsprobe.checkpoints.inert import WITHOUT_STATE
from dsprobe.checkpoints.training_state import ADAM_MOMENTS
from dsprobe.model.parameters import trained_parameters
from dsprobe.runtime.errors import UserError

# Each belongs to one Adam (torch's, DeepSpeed's, transformers' old one), and to none of its look-alikes.
_ADAM_MARKS = {"amsgrad", "bias_correction", "correct_bias"}


def adam_settings(
    path: Path, groups: Sequence[Mapping[str, Any]], states: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """The betas and eps of a saved optimizer, which is refused unless it is Adam with decoupled decay.

    `groups` are its parameter groups, and `states` what it keeps for each parameter. `path` is for messages.
    """

    def refusal(cause: str) -> UserError:
        return UserError(
            f"{path} is from an optimizer that is not Adam as dsprobe has it: {cause}. {WITHOUT_STATE}"
        )

    for state in states:
        if set(state) - {"step"} != set(ADAM_MOMENTS):
            raise refusal(f"its state is {', '.join(sorted(state)) or 'empty'}")
    for group in groups:
        if not states or not _ADAM_MARKS & set(group) or "max_coeff" in group:
            raise refusal(f"its settings are {', '.join(sorted(set(group) - {'params'}))}")
        corrects_bias = group.get("bias_correction", group.get("correct_bias", True))
        if group.get("maximize") or not corrects_bias:
            raise refusal("it maximises, or has no bias correction")
        if group["weight_decay"] and not group.get("decoupled_weight_decay", True):
            raise refusal("it adds weight decay to the gradient")
    if len({(tuple(group["betas"]), group["eps"]) for group in groups}) > 1:
        raise refusal("its parameter groups differ in betas or eps")
    return {"betas": tuple(groups[0]["betas"]), "eps": groups[0]["eps"]}


def for_parameters(path: Path, model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One of `tensors` for each trained parameter, in fp32. Those of other heads are left behind."""
    parameters = trained_parameters(model)
    for name, parameter in parameters.items():
        if name not in tensors or tensors[name].shape != parameter.shape:
            raise mismatch(path, f"it has no tensor of shape {tuple(parameter.shape)} for {name}")
    return {name: tensors[name].float() for name in parameters}


def mismatch(path: Path, cause: str) -> UserError:
    return UserError(f"The optimizer state in {path} does not match the model: {cause}. {WITHOUT_STATE}")

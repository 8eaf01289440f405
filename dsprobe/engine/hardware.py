"""Fitting a DeepSpeed configuration to this machine."""

import copy
import os
import shutil
import sys
from pathlib import Path

import torch

from dsprobe.engine.config import Config, with_torch_adam
from dsprobe.runtime.console import say
from dsprobe.runtime.devices import device_name, uses_gpu
from dsprobe.runtime.errors import UserError, first_line


def fit_to_machine(resolved: Config, fallback: bool) -> Config:
    """A copy of the configuration that this machine can run.

    With `fallback`, a CPU trains in fp32, not fp16, and torch's Adam stands in for FusedAdam on a CPU or
    where that does not compile. Without it nothing is swapped, and what cannot run is refused.
    """
    on_gpu = uses_gpu()
    config = copy.deepcopy(resolved)
    if fallback and not on_gpu:
        config["fp16"]["enabled"] = False
    if on_gpu and config["bf16"]["enabled"] and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise UserError("This GPU has no bf16. Use fp16, with --deepspeed_config ds_configs/base.json.")
    if config["optimizer"]["params"]["torch_adam"] or (fallback and not on_gpu):
        return with_torch_adam(config)
    fault = _fused_adam_fault()
    if fault and not fallback:
        raise UserError(
            f"DeepSpeed's FusedAdam cannot be compiled: {fault}. It takes c++, and on a GPU an nvcc of "
            "torch's CUDA version. Install them, or allow torch's fused Adam with --set engine.fallback=true."
        )
    return with_torch_adam(config) if fault else config


def describe(config: Config) -> dict[str, str]:
    """The device, precision and optimizer that a fitted configuration runs with, in words."""
    precision = "fp32"
    if config["fp16"]["enabled"]:
        precision = "fp16"
    elif config["bf16"]["enabled"]:
        precision = "bf16"
    return {
        "device": device_name(),
        "precision": precision,
        "optimizer": "torch's fused Adam" if config["optimizer"]["params"]["torch_adam"] else "FusedAdam",
    }


def _fused_adam_fault() -> str | None:
    """Why DeepSpeed's FusedAdam cannot be loaded, or None if it can. The only sure test is to build it."""
    from dsprobe.engine.library import deepspeed

    # pip puts ninja beside the interpreter, which is on PATH only in an activated environment.
    if not shutil.which("ninja"):
        os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    say("Loading DeepSpeed's FusedAdam. The first time it is compiled, which takes a minute or two.")
    try:
        deepspeed.ops.op_builder.FusedAdamBuilder().load(verbose=False)
    except Exception as error:  # A missing or mismatched compiler shows as any of several classes.
        return first_line(error)
    return None

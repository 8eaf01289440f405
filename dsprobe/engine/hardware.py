"""Fitting a DeepSpeed configuration to this machine."""

import copy
import os
import shutil
import sys
from pathlib import Path

import torch

from dsprobe.engine.config import Config, with_torch_adam
from dsprobe.errors import UserError


def fit_to_machine(resolved: Config, fallback: bool) -> Config:
    """Swap what this machine cannot run well for what it can, unless the recipe forbids that."""
    on_gpu = torch.cuda.is_available()
    config = copy.deepcopy(resolved)
    if fallback and not on_gpu:
        config["fp16"]["enabled"] = False
    if config["optimizer"]["params"]["torch_adam"] or (fallback and not (on_gpu and _has_fused_adam())):
        return with_torch_adam(config)
    if not _has_fused_adam():
        raise UserError(
            "DeepSpeed's FusedAdam has to be compiled, which takes c++, ninja and on a GPU nvcc. "
            "Install them, or allow torch's fused Adam with --set engine.fallback=true."
        )
    return config


def describe(config: Config) -> dict[str, str]:
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "precision": next((name for name in ("fp16", "bf16") if config[name]["enabled"]), "fp32"),
        "optimizer": "torch's fused Adam" if config["optimizer"]["params"]["torch_adam"] else "FusedAdam",
    }


def _has_fused_adam() -> bool:
    from torch.utils.cpp_extension import CUDA_HOME

    from dsprobe.engine.library import deepspeed

    if deepspeed.git_version_info.installed_ops.get("fused_adam"):
        return True
    # pip puts ninja beside the interpreter, which is on PATH only in an activated environment.
    if not shutil.which("ninja"):
        os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    has_nvcc = CUDA_HOME is not None and Path(CUDA_HOME, "bin", "nvcc").is_file()
    return all(map(shutil.which, ("c++", "ninja"))) and (has_nvcc or not torch.cuda.is_available())

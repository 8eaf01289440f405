"""Cores and the GPU."""

import os

import psutil


def usable_cores() -> int:
    """How many cores this process may run on, which under a scheduler is fewer than the machine has."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # macOS binds no process to cores.
        return len(process.cpu_affinity())
    return psutil.cpu_count() or 1


def local_processes() -> int:
    """How many a launcher started on this machine."""
    return int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)


def share_of_cores() -> int:
    return max(usable_cores() // local_processes(), 1)


def uses_gpu() -> bool:
    """DeepSpeed's own switch, DS_ACCELERATOR=cpu, keeps all of dsprobe off a GPU that is there."""
    import torch  # The tokenizing workers import this module, and do without torch.

    return os.environ.get("DS_ACCELERATOR") != "cpu" and torch.cuda.is_available()


def device() -> str:
    """torch's name for the device that this process computes on, such as "cuda:1"."""
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if uses_gpu() else "cpu"


def device_name() -> str:
    """The make of the GPU, or "CPU", for people to read."""
    import torch

    return torch.cuda.get_device_name() if uses_gpu() else "CPU"

"""Cores, memory and the GPU."""

import ctypes
import gc
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# The numbers of two options of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def usable_cores() -> int:
    """How many cores this process may run on, which under a scheduler is fewer than the machine has."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # macOS binds no process to cores.
        return len(process.cpu_affinity())
    return psutil.cpu_count() or 1


def share_of_cores() -> int:
    """The cores for each of the processes that a launcher started on this machine."""
    processes = int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)
    return max(usable_cores() // processes, 1)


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


def peak_memory() -> int:
    """The most bytes that this process has held so far, on the device that it computes on."""
    import torch

    if uses_gpu():
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if platform.system() == "Darwin" else 1024)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse large blocks. By default it unmaps each, and every step pays for fresh pages."""
    libc = ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None
    if libc:
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        gc.collect()  # An engine's tensors sit in reference cycles.
        if libc:
            libc.malloc_trim(0)

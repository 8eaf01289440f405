"""DeepSpeed, imported so that it is quiet and compiles nothing that was not asked for."""

import logging
import os

from dsprobe.runtime.console import is_verbose
from dsprobe.runtime.devices import uses_gpu

if not uses_gpu():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")

import deepspeed

# Otherwise the first CPU run compiles this op for minutes, and every rank leaves a file in /dev/shm.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.utils.logger.setLevel(logging.INFO if is_verbose() else logging.ERROR)

__all__ = ["deepspeed"]

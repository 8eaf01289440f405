"""DeepSpeed, imported so that it is quiet and compiles nothing that was not asked for."""

import logging
import os

import torch

if not torch.cuda.is_available():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")

import deepspeed

# Otherwise the first CPU run compiles this op for minutes, and every rank leaves a file in /dev/shm.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.utils.logger.setLevel(logging.ERROR)

__all__ = ["deepspeed"]

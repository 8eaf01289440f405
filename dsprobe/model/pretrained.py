"""Models that users name: on the hub, in a folder, or a dsprobe checkpoint."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PretrainedConfig

from analysis.store.checkpoint import verify_checkpoint
from analysis.store.hashes import file_sha256, json_sha256
from analysis.store.paths import CHECKPOINT_RECORD
from dsprobe.inputs.hub import open_pretrained
from dsprobe.runtime.errors import UserError

MODEL_FIX = "Give --model a hub name, or a folder that transformers saved."

_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


def open_config(name: str) -> PretrainedConfig:
    return open_pretrained(AutoConfig.from_pretrained, name, "model", MODEL_FIX)


def open_model(model_class: Any, name: str, new_head: bool = False, **options: Any) -> Any:
    """In fp32. Nothing is left at random, but for a `new_head` and the pooler that it reads."""
    folder = Path(name).expanduser()
    if (folder / CHECKPOINT_RECORD).is_file():
        verify_checkpoint(folder)

    def load(place: str, **hub_options: Any) -> Any:
        return model_class.from_pretrained(
            place,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **hub_options,
            **options,
        )

    model, loading = open_pretrained(load, name, "model", MODEL_FIX)
    random = sorted({*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])})
    in_body = [key for key in random if key.startswith(f"{model.base_model_prefix}.") and "pooler" not in key]
    if in_body:
        raise UserError(f"The weights of {name} do not fit its config.json ({in_body[0]}). {MODEL_FIX}")
    if random and not new_head:
        raise UserError(
            f"{name} has no language-model head ({random[0]} is missing), and a random one would score "
            "noise. Give a checkpoint that was saved with its head."
        )
    return model


@cache
def _folder_fingerprint(files: tuple[tuple[Path, int], ...]) -> str:
    return json_sha256([file_sha256(path) for path, _ in files])


def model_fingerprint(name: str) -> str:
    """A folder by its weights, wherever it lies; a hub model by its commit."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return getattr(open_config(name), "_commit_hash", None) or name
    files = sorted(path for pattern in _WEIGHT_FILES for path in folder.glob(pattern))
    return _folder_fingerprint(tuple((path.resolve(), path.stat().st_mtime_ns) for path in files))


def longest_input(model: Any) -> int:
    """RoBERTa's positions start after its padding token's number."""
    positions = getattr(model.config, "max_position_embeddings", None) or 512
    offset = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    return positions if offset is None else positions - offset - 1

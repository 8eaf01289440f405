"""Checkpoints: a transformers folder, plus Adam's moments and the counts. Nothing is pickled."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers import PretrainedConfig, PreTrainedTokenizerBase

from analysis.store.atomic import replacing
from analysis.store.hashes import file_sha256
from analysis.store.paths import CHECKPOINT_RECORD
from analysis.store.records import write_record
from dsprobe.checkpoints.training_state import ADAM_MOMENTS, TrainingState
from dsprobe.runs.manifest import verify_checkpoint
from dsprobe.runtime.errors import UserError

_WEIGHTS = "model.safetensors"
_OPTIMIZER = "optimizer.safetensors"


def save_checkpoint(
    folder: Path,
    state: TrainingState,
    config: PretrainedConfig,
    tokenizer: PreTrainedTokenizerBase,
    provenance: dict[str, Any],
) -> None:
    with replacing(folder) as draft:
        config.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        save_file(state.weights, draft / _WEIGHTS, metadata={"format": "pt"})
        moments = {
            f"{moment}/{name}": state.moments[moment][name]
            for moment in ADAM_MOMENTS
            for name in state.weights
        }
        save_file(moments, draft / _OPTIMIZER)
        counts = {"step": state.step, "adam_step": state.adam_step, "loss_scaler": state.loss_scaler}
        hashes = {file.name: file_sha256(file) for file in sorted(draft.iterdir())}
        write_record(draft / CHECKPOINT_RECORD, {**counts, **provenance, "sha256": hashes})


def load_checkpoint(folder: Path, step: int) -> TrainingState:
    record = verify_checkpoint(folder)
    if record["step"] != step:
        raise UserError(f"{folder} holds the checkpoint of step {record['step']}. Move it out of the run.")
    weights, moments = load_file(folder / _WEIGHTS), load_file(folder / _OPTIMIZER)
    return TrainingState(
        weights,
        {moment: {name: moments[f"{moment}/{name}"] for name in weights} for moment in ADAM_MOMENTS},
        step,
        record["adam_step"],
        record["loss_scaler"],
    )

"""Opening a model that a user names, with whatever optimizer state its trainer left."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from analysis.store.checkpoint import CheckpointRecord
from analysis.store.paths import CHECKPOINT_RECORD
from dsprobe.checkpoints import trainer, zero
from dsprobe.checkpoints.own import load_checkpoint
from dsprobe.checkpoints.training_state import SavedOptimizer
from dsprobe.model.pretrained import open_config, open_model
from dsprobe.objectives.catalogue import objective_of_model
from dsprobe.objectives.objective import Objective
from dsprobe.objectives.pairs import PAIRS
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import Recipe
from dsprobe.settings.stored import from_stored

_ADAM_SETTINGS = {"betas", "eps", "weight_decay", "clipping"}
_NUMBER = r"\d{1,3}(?:_\d{3})+(?!\d)|\d+(?:\.\d+(?=[km]))?"
_STEP = re.compile(
    rf"(?:step|checkpoint|ckpt|iter)s?[-_=]?({_NUMBER})([km]?)(?![a-z\d])|^(\d+)$", re.IGNORECASE
)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}


@dataclass(frozen=True)
class NamedModel:
    name: str  # a hub name, name@revision or a folder

    @property
    def folder(self) -> Path | None:
        return path if (path := Path(self.name).expanduser()).is_dir() else None

    @property
    def home(self) -> str:
        """Where its config and tokenizer are. DeepSpeed saves neither, so they may lie one folder up."""
        if not (tag := self._zero_tag):
            return self.name
        for folder in (tag, tag.parent):
            if (folder / "config.json").is_file():
                return str(folder)
        raise UserError(
            f"{self.name} has no config.json, which DeepSpeed does not save. "
            "Save the model's config and tokenizer there with `save_pretrained`."
        )

    def objective(self) -> Objective:
        return PAIRS if self._own_record else objective_of_model(self.name, open_config(self.home))

    def step(self) -> int | None:
        """From its name if that has one, or else from what its trainer recorded."""
        if found := _STEP.findall(
            self.folder.resolve().name if self.folder else self.name.rpartition("/")[2]
        ):
            number, unit, bare = found[-1]
            return round(float(number or bare) * _UNITS[unit.lower()])
        if record := self._own_record:
            return record.step
        if tag := self._zero_tag:
            return zero.saved_step(tag)
        try:
            path = Path(self.name).expanduser() / "trainer_state.json"
            return int(json.loads(path.read_bytes())["global_step"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def open(self) -> Any:
        model_class = self.objective().model_class
        if not (tag := self._zero_tag):
            return open_model(model_class, self.name)
        model = model_class.from_config(open_config(self.home), dtype=torch.float32)
        model.load_state_dict(zero.read_weights(tag, model), strict=False)  # Tied weights come once.
        return model

    def saved_optimizer(self, model: Any, step: int) -> SavedOptimizer | None:
        if not (folder := self.folder):
            return None
        if record := self._own_record:
            settings = from_stored(Recipe, record.recipe, folder).training.model_dump(include=_ADAM_SETTINGS)
            return SavedOptimizer(load_checkpoint(folder, record.step), settings)
        if (tag := self._zero_tag) and any(tag.glob("*_optim_states.pt")):
            return zero.read_zero_state(tag, model, step)
        return (
            trainer.read_trainer_state(folder, model, step)
            if (folder / trainer.OPTIMIZER).is_file()
            else None
        )

    @property
    def _own_record(self) -> CheckpointRecord | None:
        path = self.folder / CHECKPOINT_RECORD if self.folder else None
        return CheckpointRecord.read(path) if path and path.is_file() else None

    @property
    def _zero_tag(self) -> Path | None:
        return zero.find_tag(self.folder) if self.folder else None

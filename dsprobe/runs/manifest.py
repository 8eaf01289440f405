"""run.json, and the checkpoints that it vouches for."""

import importlib.metadata
import re
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from analysis.store.hashes import file_sha256
from analysis.store.paths import CHECKPOINT_RECORD, RunPaths
from analysis.store.records import read_intact_record, read_record, write_record
from dsprobe.runs.changes import differences
from dsprobe.runtime.errors import UserError
from dsprobe.settings.overrides import describe_invalid
from dsprobe.settings.recipe import Recipe

_PACKAGES = ("dsprobe", "deepspeed", "torch", "transformers", "tokenizers", "accelerate", "nltk", "numpy")


class Manifest(BaseModel):
    """run.json. That of a run which only fine-tunes or probes other models holds just its version."""

    model_config = ConfigDict(frozen=True)

    recipe: Recipe
    checkpoint_steps: list[int]
    corpus: dict[str, Any]
    deepspeed_config: dict[str, Any]  # as the user wrote it
    starts: list[dict[str, Any]] = []  # how each stretch of pre-training ran

    @classmethod
    def read(cls, run: RunPaths) -> Self:
        if not (manifest := cls.find(run)):
            raise UserError(f"{run.root} has no pre-training. Name another --run, or a model with --model.")
        return manifest

    @classmethod
    def find(cls, run: RunPaths) -> Self | None:
        if not run.manifest.is_file() or set(record := read_record(run.manifest)) <= {
            "format_version",
            "checksum",
        }:
            return None
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            raise UserError(
                f"{run.manifest} is damaged: {describe_invalid(error)} Restore it from a copy."
            ) from None

    def write(self, run: RunPaths) -> None:
        write_record(run.manifest, self.model_dump(mode="json"))

    def provenance(self) -> dict[str, Any]:
        """What a checkpoint records of its run."""
        return {"recipe": self.recipe.model_dump(mode="json"), "corpus_sha256": self.corpus["sha256"]}

    def require_own_checkpoints(self, run: RunPaths) -> None:
        saved = run.saved_steps()
        if gaps := [
            step for step in self.checkpoint_steps if step not in saved and step < max(saved, default=0)
        ]:
            raise UserError(
                f"{run.checkpoint(gaps[0])} is missing. Restore it from a copy, or move the later ones out "
                "and pre-train again. To probe only some checkpoints, give their folders to --model."
            )
        folders = [(step, run.checkpoint(step)) for step in saved]
        for step, folder in folders + [(step, run.resume_point(step)) for step in run.resume_steps()]:
            record = read_intact_record(folder / CHECKPOINT_RECORD)
            if record["step"] != step:
                raise UserError(
                    f"{folder} is a duplicate of the checkpoint of step {record['step']}. Move it out."
                )
            changed = differences(Recipe(**record["recipe"]).defining(), self.recipe.defining())
            if changed or record["corpus_sha256"] != self.corpus["sha256"]:
                reason = changed[0] if changed else "its corpus differs"
                raise UserError(f"{folder} is from another run ({reason}). Move it out.")


def require_checkpoints(run: RunPaths) -> None:
    Manifest.read(run).require_own_checkpoints(run)
    if not run.saved_steps():
        raise UserError(f"{run.root} has no checkpoint yet. Run `dsprobe pretrain --run {run.root}` first.")


def mark_as_newest(run: RunPaths) -> None:
    """Commands that read a run take the one whose run.json was touched last."""
    if run.manifest.is_file():
        run.manifest.touch()
    else:
        write_record(run.manifest, {})


def verify_checkpoint(folder: Path) -> dict[str, Any]:
    """Its record, once every file has the hash that it was saved with."""
    record = read_intact_record(folder / CHECKPOINT_RECORD)
    for name, sha256 in record["sha256"].items():
        if not (folder / name).is_file() or file_sha256(folder / name) != sha256:
            raise UserError(
                f"{folder / name} is missing or has changed since it was saved. "
                "Restore it from a copy, or move this checkpoint and any later ones out of the run."
            )
    return record


def require_plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UserError(
            f"Results cannot be called {name!r}. Use letters, digits, dots and hyphens in --name."
        )
    return name


def package_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _PACKAGES}

"""The run folder: its manifest and its lock."""

import importlib.metadata
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from analysis.schema import CHECKPOINT_RECORD, RunPaths, read_record
from dsprobe.errors import UserError
from dsprobe.files import file_sha256, write_record
from dsprobe.recipe import Recipe
from dsprobe.recipe_files import describe_invalid, differences

GENERATED_CORPUS = "world.jsonl"

_LOCK = ".lock"
_PACKAGES = ("dsprobe", "deepspeed", "torch", "transformers", "tokenizers", "nltk", "numpy")


class Manifest(BaseModel):
    """run.json."""

    model_config = ConfigDict(frozen=True)

    recipe: Recipe
    checkpoint_steps: list[int]
    corpus: dict[str, Any]
    deepspeed_config: dict[str, Any]  # as the user wrote it
    starts: list[dict[str, Any]] = []  # how each stretch of pre-training ran

    @classmethod
    def read(cls, run: RunPaths) -> Self:
        try:
            return cls.model_validate(read_record(run.manifest))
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
        for step in run.saved_steps():
            record = read_record(run.checkpoint(step) / CHECKPOINT_RECORD)
            changed = differences(Recipe(**record["recipe"]).defining(), self.recipe.defining())
            if changed or record["corpus_sha256"] != self.corpus["sha256"]:
                reason = changed[0] if changed else "its corpus differs"
                raise UserError(f"{run.checkpoint(step)} is from another run ({reason}). Move it out.")


def verify_checkpoint(folder: Path) -> dict[str, Any]:
    """Its record, once every file has the hash that it was saved with."""
    record = read_record(folder / CHECKPOINT_RECORD)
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


@contextmanager
def locked(run: RunPaths) -> Iterator[None]:
    """Hold the run for this process. The system frees the lock of one that is killed."""
    _require_run_or_room(run)
    is_new = not run.root.exists()
    lock = FileLock(run.root / _LOCK)
    try:
        run.root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another process is working on {run.root}. Wait for it, or choose another --run."
        ) from None
    except OSError as error:
        raise UserError(f"{run.root} cannot be written: {error.strerror}. Choose another --run.") from error
    try:
        yield
    finally:
        if is_new and not run.manifest.exists():
            # Bad input leaves no empty run behind.
            with suppress(OSError):
                (run.root / GENERATED_CORPUS).unlink(missing_ok=True)
                (run.root / _LOCK).unlink()
                run.root.rmdir()
        lock.release()


def _require_run_or_room(run: RunPaths) -> None:
    """Before run.json exists, only what an interrupted preparation leaves may be there."""
    if run.manifest.is_file():
        return
    others = [
        path.name
        for path in run.root.glob("[!.]*")
        if path.name != GENERATED_CORPUS and not (path == run.tokens and (path / "store.json").is_file())
    ]
    if others:
        raise UserError(
            f"{run.root} is not a run, and it holds other files ({min(others)}). Choose another --run."
        )

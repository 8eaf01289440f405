"""The run folder: its manifest and its lock."""

import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from analysis.schema import RunPaths, read_record
from dsprobe.errors import UserError
from dsprobe.files import write_record
from dsprobe.recipe import Recipe
from dsprobe.recipe_files import describe_invalid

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

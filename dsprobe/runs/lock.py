"""One process at a time works on a run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from analysis.store.paths import RunPaths
from dsprobe.runtime.errors import UserError

GENERATED_CORPORA = "*-world*.jsonl"
_LOCK = ".lock"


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
                for corpus in run.root.glob(GENERATED_CORPORA):
                    corpus.unlink()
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
        if not path.match(GENERATED_CORPORA) and not (path == run.tokens and (path / "store.json").is_file())
    ]
    if others:
        raise UserError(
            f"{run.root} is not a run, and it holds other files ({min(others)}). Choose another --run."
        )

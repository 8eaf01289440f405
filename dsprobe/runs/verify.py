"""Checking everything that a run holds against what was recorded when it was written."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from analysis.report.finetuning_results import load_series
from analysis.store.checkpoint import OPTIMIZER_FILE, read_checkpoint_record, verify_checkpoint
from analysis.store.columns import OBSERVATION_COLUMNS
from analysis.store.experiment import ExperimentRecord
from analysis.store.finetuning import FinetuneRecord, FinetuneResultsRecord
from analysis.store.hashes import file_sha256, require_sealed
from analysis.store.manifest import Manifest
from analysis.store.metrics import read_metrics
from analysis.store.parts import read_cooccurrence, read_parts
from analysis.store.paths import ExperimentPaths, FinetunePaths, RunPaths
from dsprobe.corpus.spans import require_whole_spans
from dsprobe.corpus.store import TokenStore
from dsprobe.runs.manifest import require_own_checkpoints
from dsprobe.runtime.console import progress
from dsprobe.runtime.errors import UserError

Check = Callable[[], object]


def verify_run(run: RunPaths) -> str:
    """Returns what was checked, or raises with every fault that was found."""
    checks, faults = list(_checks(run)), []
    with progress("Verifying", len(checks)) as advance:
        for check in checks:
            try:
                check()
            except UserError as error:
                faults.append(str(error))
            advance(1, "")
    if faults := list(dict.fromkeys(faults)):
        raise UserError("\n".join([f"{run.root} has {len(faults)} fault(s):", *faults]))
    return (
        f"{run.root} is whole: {len(run.saved_steps())} checkpoint(s), {len(run.experiments())} "
        f"experiment(s) and {len(run.finetunings())} fine-tuning(s)."
    )


def _checks(run: RunPaths) -> Iterator[Check]:
    if manifest := Manifest.find(run):
        yield partial(read_metrics, run)
        yield partial(_check_store, run.tokens, manifest.corpus.sha256)
        yield from (partial(_check_source, run, source) for source in manifest.corpus.sources)
        yield partial(require_own_checkpoints, run)
        yield partial(_check_none_lost, run, manifest)
    folders = [*map(run.checkpoint, run.saved_steps()), *map(run.resume_point, run.resume_steps())]
    yield from (partial(verify_checkpoint, folder) for folder in folders)
    yield from (partial(_check_experiment, run, paths) for paths in run.experiments())
    yield from (partial(_check_job, paths) for paths in run.finetunings())
    yield partial(load_series, run)


def _check_store(folder: Path, sha256: str | None = None) -> None:
    store = TokenStore.open(folder, thorough=True)
    if sha256 not in (None, store.record.sha256):
        raise UserError(f"{folder} is not the corpus that this run was started on. Restore it from a copy.")
    require_whole_spans(store)


def _check_source(run: RunPaths, source: dict[str, str]) -> None:
    """A source that has gone is no fault, since the run has its tokens."""
    path = Path(source.get("path", ""))
    if path.is_file() and file_sha256(path) != source["content"]:
        raise UserError(f"The corpus file {path} has changed since {run.root} was started. Restore it.")


def _check_none_lost(run: RunPaths, manifest: Manifest) -> None:
    """The metrics show how far pre-training came, even if its last checkpoint has gone."""
    reached = max((line["step"] for line in read_metrics(run)), default=-1)
    last_saved = max(run.saved_steps(), default=-1)
    if lost := [step for step in manifest.checkpoint_steps if last_saved < step <= reached]:
        fix = f"Restore it, or run `dsprobe pretrain {run.option}` again."
        raise UserError(f"{run.checkpoint(lost[0])} is missing. {fix}")
    moments = {
        read_checkpoint_record(run.checkpoint(step)).sha256[OPTIMIZER_FILE] for step in run.saved_steps()
    }
    if len(moments) < len(run.saved_steps()):
        raise UserError(f"Two checkpoints of {run.root} are duplicates: no update came between them.")


def _check_experiment(run: RunPaths, paths: ExperimentPaths) -> None:
    record = ExperimentRecord.read(paths.record)
    record.require_items(paths)
    read_cooccurrence(paths)
    if record.released:
        _check_store(paths.tokens)
    for step in paths.started_steps():
        read_parts(run, paths, [step], list(OBSERVATION_COLUMNS))


def _check_job(paths: FinetunePaths) -> None:
    FinetuneRecord.read(paths.record)
    if paths.model.is_dir():
        sealed = FinetuneResultsRecord.read(paths.model / paths.SEAL).files
        require_sealed(
            paths.root, sealed, "Restore it, or delete that fine-tuning and run it again.", thorough=True
        )

"""Where pre-training goes on from: a checkpoint of the study, or a later resume point."""

from pathlib import Path

from analysis.store.atomic import discard
from analysis.store.paths import RunPaths


def latest_save(run: RunPaths, planned: list[int]) -> tuple[int, Path] | None:
    """A resume point counts only if no checkpoint of the study is missing before it."""
    saves = {step: run.checkpoint(step) for step in run.saved_steps()}
    first_missing = min(set(planned) - set(saves), default=0)
    saves = {step: run.resume_point(step) for step in run.resume_steps() if step < first_missing} | saves
    return max(saves.items(), default=None)


def prune_resume_points(run: RunPaths, keep: Path | None) -> None:
    for folder in run.resume_point(0).parent.glob("*step-*"):  # A killed run's drafts too.
        if folder != keep:
            discard(folder)

"""The one definition of a run's paths, its columns and its format version."""

import json
import re
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1

RUNS_FOLDER = Path("runs")
DEFAULT_EXPERIMENT = "main"
CHECKPOINT_RECORD = "state.json"
MASK = "[MASK]"

KINDS = ("super", "sub", "class")
VALIDITY_PREMISE = "sibling"
TRANSFER_PREMISES = ("novel", "novel_other")
TRANSFER_HYPOTHESES = ("novel_member", "novel_outsider")
TARGETS = ("correct", "control")
MOMENTS = ("prior", "sham", "posterior")
FEWEST_CLASSES = 5  # for an interval

# cooccurrence.csv has WORD_count for each of these words, and FIRST_with_SECOND for each pair.
COUNTED_WORDS = ("member", "category", "object", "control")
COUNTED_PAIRS = (("member", "object"), ("member", "control"), ("category", "object"), ("member", "category"))

# Arrow's type names, in the order of the file.
OBSERVATION_COLUMNS = {
    "model": "string",
    "step": "int64",
    "optimizer_state": "string",
    "trial": "int64",
    "background": "int64",
    "item": "int64",
    "category": "string",
    "relation": "string",
    "premise": "string",
    "hypothesis": "string",
    "target": "string",
    "prompt": "string",
    "object": "string",
    **{f"{moment}_logp": "float64" for moment in MOMENTS},
    **{f"{moment}_rank": "float64" for moment in MOMENTS},
    "other_category": "string",
}


class UserError(Exception):
    """Something the user can mend. The message gives the cause and the fix, and is shown without a trace."""


def step_name(step: int) -> str:
    return f"step-{step:07d}"


def _steps_in(folder: Path) -> list[int]:
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


@dataclass(frozen=True)
class ExperimentPaths:
    root: Path

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def record(self) -> Path:
        return self.root / "experiment.json"

    @property
    def items(self) -> Path:
        return self.root / "items.csv"

    @property
    def cooccurrence(self) -> Path:
        return self.root / "cooccurrence.csv"

    @property
    def cooccurrence_record(self) -> Path:
        """Holds the counts' hash, and is written after them."""
        return self.root / "cooccurrence.json"

    @property
    def tokens(self) -> Path:
        """Only for models that were trained elsewhere, which bring their own tokenizer."""
        return self.root / "tokens"

    def part(self, step: int, number: int) -> Path:
        return self.root / step_name(step) / f"part-{number:05d}.parquet"

    def parts(self, step: int) -> list[Path]:
        return sorted((self.root / step_name(step)).glob("part-*.parquet"))

    def started_steps(self) -> list[int]:
        return [step for step in _steps_in(self.root) if self.parts(step)]


@dataclass(frozen=True)
class FitPaths:
    """One fine-tuning of one model with one seed."""

    SEAL = "hashes.json"  # in `model`, of all the fit's results

    root: Path

    @property
    def record(self) -> Path:
        return self.root / "settings.json"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.jsonl"

    @property
    def resume(self) -> Path:
        return self.root / "resume.safetensors"

    @property
    def model(self) -> Path:
        """Written last, so a fit that has it is complete."""
        return self.root / "model"

    def predictions(self, set_name: str, epoch: int) -> Path:
        return self.root / "predictions" / f"{set_name}-epoch-{epoch}.jsonl"


@dataclass(frozen=True)
class RunPaths:
    root: Path

    @property
    def manifest(self) -> Path:
        return self.root / "run.json"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.jsonl"

    @property
    def tokens(self) -> Path:
        return self.root / "tokens"

    @property
    def report(self) -> Path:
        return self.root / "report"

    def checkpoint(self, step: int) -> Path:
        return self.root / "checkpoints" / step_name(step)

    def checkpoint_sha256(self, step: int) -> str:
        """Names a checkpoint's weights and moments together."""
        hashes = read_record(self.checkpoint(step) / CHECKPOINT_RECORD)["sha256"]
        return "+".join(hashes[name] for name in sorted(hashes) if name.endswith(".safetensors"))

    def saved_steps(self) -> list[int]:
        return _steps_in(self.root / "checkpoints")

    def resume_point(self, step: int) -> Path:
        return self.root / "resume" / step_name(step)

    def resume_steps(self) -> list[int]:
        return _steps_in(self.root / "resume")

    def experiment(self, name: str) -> ExperimentPaths:
        return ExperimentPaths(self.root / "interventions" / name)

    def experiments(self) -> list[ExperimentPaths]:
        found = (self.experiment(path.name) for path in (self.root / "interventions").glob("[!.]*"))
        recorded = (experiment for experiment in found if experiment.record.is_file())
        return sorted(recorded, key=lambda paths: (paths.name != DEFAULT_EXPERIMENT, paths.name))

    def fit(self, name: str) -> FitPaths:
        return FitPaths(self.root / "finetune" / name)

    def fits(self) -> list[FitPaths]:
        found = map(FitPaths, sorted((self.root / "finetune").glob("[!.]*")))
        return [fit for fit in found if fit.record.is_file()]


def defining_settings(recipe: dict[str, Any]) -> dict[str, Any]:
    """What makes a run the run it is. The rest says how it runs, or what is asked of it afterwards."""
    how = {"sources", "micro_batch_size", "resume_minutes", "log_every", "held_out_every"}
    return {"seed": recipe["seed"]} | {
        section: {name: value for name, value in recipe[section].items() if name not in how}
        for section in ("model", "corpus", "training")
    }


def find_run(folder: Path | None) -> RunPaths:
    """The run in `folder`, or without one the run that was worked on last."""
    if folder is None:
        runs = [run for run in map(RunPaths, RUNS_FOLDER.glob("*")) if run.manifest.is_file()]
        if not runs:
            raise UserError(
                f"There is no run in {RUNS_FOLDER}/. Start one with `dsprobe study`, or name a run's folder."
            )
        return max(runs, key=lambda run: run.manifest.stat().st_mtime_ns)
    if not RunPaths(folder).manifest.is_file():
        raise UserError(
            f"{folder} is not a run: it has no run.json. Check the path, "
            f"or start a run there with `dsprobe study --run {folder}`."
        )
    return RunPaths(folder)


def read_record(path: Path) -> dict[str, Any]:
    """Read one of a run's versioned JSON files."""
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    require_version(path, version)
    return record


def require_version(path: Path, version: int) -> None:
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this dsprobe reads version {FORMAT_VERSION}. "
            "Upgrade dsprobe."
        )


def read_metrics(run: RunPaths | FitPaths) -> list[dict[str, Any]]:
    if not run.metrics.is_file():
        return []
    # What follows the last newline is empty, or a line that a kill cut short.
    lines = run.metrics.read_bytes().split(b"\n")[:-1]
    try:
        records = [json.loads(line) for line in lines]
        return sorted(records, key=itemgetter("step" if isinstance(run, RunPaths) else "epoch"))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run.metrics} is damaged ({error}). Restore it from a copy.") from error

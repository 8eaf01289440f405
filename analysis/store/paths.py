"""Where each file of a run lies."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from analysis.errors import UserError

RUNS_FOLDER = Path("runs")
DEFAULT_EXPERIMENT = "main"
CHECKPOINT_RECORD = "state.json"


def step_name(step: int) -> str:
    return f"step-{step:07d}"


def _steps_in(folder: Path) -> list[int]:
    """The numbers of a folder's `step-0000100` entries, in order."""
    names = (re.fullmatch(r"step-(\d+)", path.name) for path in folder.glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


@dataclass(frozen=True)
class ExperimentPaths:
    """One experiment's folder, interventions/NAME."""

    root: Path

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def run(self) -> "RunPaths":
        return RunPaths(self.root.parents[1])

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
        """The steps that have at least one part."""
        return [step for step in _steps_in(self.root) if self.parts(step)]


@dataclass(frozen=True)
class FinetunePaths:
    """One fine-tuning of one model with one seed."""

    SEAL = "hashes.json"  # in `model`, of all the job's results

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
        """Written last, so a job that has it is complete."""
        return self.root / "model"

    def predictions(self, set_name: str, epoch: int) -> Path:
        return self.root / "predictions" / f"{set_name}-epoch-{epoch}.jsonl"


@dataclass(frozen=True)
class RunPaths:
    """A run's folder. docs/formats.md shows what it holds."""

    root: Path

    @property
    def option(self) -> str:
        """How a command in a message names this run, quoted so that it can be pasted."""
        return f"--run {shlex.quote(str(self.root))}"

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

    def saved_steps(self) -> list[int]:
        return _steps_in(self.root / "checkpoints")

    def resume_point(self, step: int) -> Path:
        """A save between two checkpoints, which is kept only until the next save."""
        return self.root / "resume" / step_name(step)

    def resume_steps(self) -> list[int]:
        return _steps_in(self.root / "resume")

    def experiment(self, name: str) -> ExperimentPaths:
        return ExperimentPaths(self.root / "interventions" / name)

    def experiments(self) -> list[ExperimentPaths]:
        """Those that have a record: the default one first, and then by name."""
        found = (self.experiment(path.name) for path in (self.root / "interventions").glob("[!.]*"))
        recorded = (experiment for experiment in found if experiment.record.is_file())
        return sorted(recorded, key=lambda paths: (paths.name != DEFAULT_EXPERIMENT, paths.name))

    def finetuning(self, name: str) -> FinetunePaths:
        return FinetunePaths(self.root / "finetune" / name)

    def finetunings(self) -> list[FinetunePaths]:
        """Those that have a record, by name."""
        found = map(FinetunePaths, sorted((self.root / "finetune").glob("[!.]*")))
        return [job for job in found if job.record.is_file()]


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
            f"or start a run there with `dsprobe study {RunPaths(folder).option}`."
        )
    return RunPaths(folder)

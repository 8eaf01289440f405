"""Jobs: which models, seeds and baselines a request comes to, and their records on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from analysis.store.paths import FinetunePaths, RunPaths, step_name
from analysis.store.records import read_intact_record, write_record
from dsprobe.finetune.tasks import TASKS, Task, TaskData, read_data
from dsprobe.model.pretrained import model_fingerprint
from dsprobe.runs.changes import differences
from dsprobe.runs.manifest import package_versions
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import UNTRAINED_MODEL, Recipe, TaskSettings


@dataclass(frozen=True)
class FinetuneSeries:
    """Jobs that differ only in checkpoint, seed and baseline, which the report shows together."""

    name: str
    task_name: str
    recipe: Recipe
    data: TaskData
    on_checkpoints: bool

    @classmethod
    def read(cls, name: str, task_name: str, recipe: Recipe, on_checkpoints: bool) -> "FinetuneSeries":
        data = read_data(TASKS[task_name], getattr(recipe, task_name))
        return cls(name, task_name, recipe, data, on_checkpoints)

    @property
    def task(self) -> Task:
        return TASKS[self.task_name]

    @property
    def settings(self) -> TaskSettings:
        return getattr(self.recipe, self.task_name)

    def jobs(self, run: RunPaths) -> list["FinetuneJob"]:
        steps: Sequence[int | None] = run.saved_steps() if self.on_checkpoints else [None]
        variants = [False, True] if self.settings.endings_only else [False]
        seeds = dict.fromkeys(self.recipe.finetune.seeds)
        return [FinetuneJob(self, run, *each) for each in product(steps, seeds, variants)]

    def shared(self) -> dict[str, Any]:
        """What every job of the series has in common. Data counts by its content, wherever it lies."""
        may_differ = {"model", "train", "eval", "transfer", "endings_only"}
        shared = self.settings.model_dump(mode="json", exclude=may_differ)
        roles = {"train": [self.data.train], "eval": self.data.eval, "transfer": self.data.transfer}
        data = {role: [each.sha256[:16] for each in sets] for role, sets in roles.items()}
        return {"task": self.task_name, **shared, "data": data}

    def require_same_as_stored(self, run: RunPaths) -> None:
        wanted_folders = {job.paths for job in self.jobs(run)}
        for paths in run.finetunings():
            record = read_intact_record(paths.record)
            if record["series"] != self.name and paths in wanted_folders:
                raise UserError(
                    f"{paths.root} belongs to the series {record['series']}. Choose another --name."
                )
            if record["series"] == self.name and (record["step"] is not None) == self.on_checkpoints:
                job = FinetuneJob(self, run, record["step"], record["seed"], record["endings_only"])
                stored, wanted = (
                    each["shared"] | {"model": each["model_fingerprint"]} for each in (record, job.record())
                )
                if changed := differences(stored, wanted):
                    raise UserError(
                        f"{paths.root} was started with other settings: {'; '.join(changed[:4])}. "
                        "Put them back, or start another series with --name NAME."
                    )


@dataclass(frozen=True)
class FinetuneJob:
    series: FinetuneSeries
    run: RunPaths
    step: int | None  # of the checkpoint that it starts from
    seed: int
    endings_only: bool

    @property
    def paths(self) -> FinetunePaths:
        parts = [
            self.series.name,
            "" if self.step is None else step_name(self.step),
            "endings-only" if self.endings_only else "",
            f"seed-{self.seed}" if self.seed else "",
        ]
        return self.run.finetuning("-".join(filter(None, parts)))

    @property
    def model(self) -> str:
        return self.series.settings.model if self.step is None else str(self.run.checkpoint(self.step))

    def record(self) -> dict[str, Any]:
        series = self.series
        roles = ["train"] + ["eval"] * len(series.data.eval) + ["transfer"] * len(series.data.transfer)
        return {
            "series": series.name,
            "step": self.step,
            "seed": self.seed,
            "endings_only": self.endings_only,
            "model": self.model,
            "model_fingerprint": self._model_fingerprint(),
            "shared": series.shared(),
            "sets": [
                {"name": each.name, "role": role, "source": each.source, "examples": len(each.examples)}
                for role, each in zip(roles, series.data.sets, strict=True)
            ],
        }

    def write_record(self, engine: dict[str, Any]) -> None:
        write_record(self.paths.record, self.record() | {"engine": engine, "packages": package_versions()})

    def _model_fingerprint(self) -> str:
        if self.step is not None:
            return self.run.checkpoint_sha256(self.step)
        return (
            str(self.series.recipe.model) if self.model == UNTRAINED_MODEL else model_fingerprint(self.model)
        )

"""What a command was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from analysis.schema import RUNS_FOLDER, RunPaths
from dsprobe.recipe import Recipe
from dsprobe.recipe_files import DEFAULT_RECIPE, load_recipe, override, parse_assignments


@dataclass(frozen=True)
class Request:
    recipe: str | None = None
    run: Path | None = None
    corpus: tuple[str, ...] = ()
    facts: str | None = None
    assignments: tuple[str, ...] = ()
    deepspeed_config: Path | None = None

    def run_to_start(self) -> RunPaths:
        return RunPaths(self.run or RUNS_FOLDER / Path(self.recipe or DEFAULT_RECIPE).stem)

    @property
    def changes_facts(self) -> bool:
        keys = parse_assignments(self.assignments)
        return self.facts is not None or any(key.startswith(("facts.", "trials.")) for key in keys)

    def recipe_over(self, stored: Recipe | None) -> Recipe:
        """Naming a run and no recipe means that run's own settings."""
        use_stored = self.run and not self.recipe
        return self.apply_to(stored if stored and use_stored else load_recipe(self.recipe or DEFAULT_RECIPE))

    def apply_to(self, recipe: Recipe) -> Recipe:
        changes = parse_assignments(self.assignments)
        if self.corpus:
            changes["corpus.sources"] = self.corpus
        if self.facts is not None:
            changes["facts.source"] = self.facts
        return override(recipe, changes, "--set")

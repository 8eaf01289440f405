"""Which experiment a command comes to: a new one, or the stored one if its settings are unchanged."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.errors import UserError
from analysis.store.experiment import NamedModels
from analysis.store.hashes import file_sha256
from analysis.store.paths import ExperimentPaths
from dsprobe.checkpoints.named import NamedModel
from dsprobe.corpus.store import TOKENIZER
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.selection import select_items
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.fact_check import command_to_check
from dsprobe.intervene.plan import plan_trials
from dsprobe.runs.changes import differences, require_unchanged
from dsprobe.runtime.console import say
from dsprobe.settings.recipe import CORPUS_TOKENIZER, MODELS_TOKENIZER, FactSettings, Recipe, TrialSettings
from dsprobe.settings.stored import from_stored

_MOST_REMARKS = 10


def settle_experiment(
    paths: ExperimentPaths, recipe: Recipe, encoder: ClozeEncoder, named_models: NamedModels | None = None
) -> Experiment:
    """Writes nothing. An experiment that has observations cannot change, except that its series may grow."""
    stored, has_observations = Experiment.find(paths), bool(paths.started_steps())
    if not stored:
        if has_observations:
            raise UserError(f"{paths.record} is missing. Restore it from a copy, or start anew with --name.")
        return _design(paths, recipe, encoder, named_models)
    if stored.named_models and not named_models:
        raise UserError(f"{paths.root} probes other models than this run's. Choose another --run.")

    changes = differences(
        _defining(stored.facts, stored.settings) | _defining_of_models(paths, stored.named_models, stored),
        _defining(recipe.facts, recipe.trials) | _defining_of_models(paths, named_models, stored),
    )
    has_same_source = _has_same_source(stored, recipe.facts)
    # Other models, or another tokenizer, may be able to read other facts.
    if not has_observations and (changes or named_models or not has_same_source):
        return _design(paths, recipe, encoder, named_models)
    # A file that has only moved keeps its items, even if today's rules would draw others from it.
    has_moved = stored.source_sha256 and stored.source_sha256 == _source_sha256(recipe.facts)
    if not (changes or has_same_source or has_moved):
        selection = select_items(recipe.facts, encoder, recipe.trials.transfer)
        if selection.items != stored.items:
            changes = [f"{recipe.facts.source} gives other items"]
    fix = f"Put them back, or start another: give them to `dsprobe intervene {paths.run.option} --name NAME`."
    require_unchanged(f"The experiment {paths.root}", changes, fix)
    return replace(stored, named_models=named_models)


def _design(
    paths: ExperimentPaths, recipe: Recipe, encoder: ClozeEncoder, named_models: NamedModels | None
) -> Experiment:
    if recipe.trials.premises >= recipe.trial_batch_size:
        raise UserError(
            f"{recipe.trials.premises} premises leave no background in a batch of "
            f"{recipe.trial_batch_size}. Lower trials.premises or raise trials.batch_size."
        )
    selection = select_items(recipe.facts, encoder, recipe.trials.transfer)
    remarks = selection.tally.remarks
    for remark in remarks[:_MOST_REMARKS]:
        say(remark)
    if len(remarks) > _MOST_REMARKS:
        command = command_to_check(recipe, _tokenizer_name(paths, recipe, named_models))
        say(f"`{command}` lists {len(remarks) - _MOST_REMARKS:,} more.")
    say(f"Facts: {selection.tally}.")
    return Experiment(
        facts=recipe.facts,
        settings=recipe.trials,
        batch_size=recipe.trial_batch_size,
        estimator="smoothed",
        items=selection.items,
        trials=plan_trials(selection.items, recipe.trials, recipe.facts.rules),
        tally=selection.tally.steps,
        source_sha256=_source_sha256(recipe.facts),
        named_models=named_models,
    )


def _tokenizer_name(paths: ExperimentPaths, recipe: Recipe, named_models: NamedModels | None) -> str:
    """The experiment's tokenizer, as --tokenizer takes it."""
    if recipe.model.tokenizer == CORPUS_TOKENIZER:
        return str(paths.run.tokens / TOKENIZER)
    if recipe.model.tokenizer == MODELS_TOKENIZER and named_models:
        return NamedModel(named_models.models[0].place).home
    return recipe.model.tokenizer


def _has_same_source(stored: Experiment, facts: FactSettings) -> bool:
    """A file that has gone counts as the same, since the experiment has its items."""
    return facts.source == stored.facts.source and _source_sha256(facts) in (stored.source_sha256, None)


def _source_sha256(facts: FactSettings) -> str | None:
    path = Path(facts.source).expanduser()
    return file_sha256(path) if path.is_file() else None


def _defining(facts: FactSettings, trials: TrialSettings) -> dict[str, Any]:
    return {"facts": facts.model_dump(exclude={"source"}), "trials": trials.model_dump()}


def _defining_of_models(
    paths: ExperimentPaths, models: NamedModels | None, stored: Experiment
) -> dict[str, Any]:
    """What a manifest fixes for a run's own checkpoints. Only the steps that `stored` has are compared."""
    if not (models and stored.named_models):
        return {}
    recipe = from_stored(Recipe, models.recipe, paths.record)
    steps = {model.step for model in stored.named_models.models}
    hashes = {model.step or 0: model.sha256[:12] for model in models.models if model.step in steps}
    return {
        **recipe.model_dump(include={"corpus", "training"}, exclude={"corpus": {"sources"}}),
        "the objective": models.objective,
        "the tokenizer": models.vocabulary_sha256[:12],
        "the number of embeddings": models.embedding_rows,
        "the corpus": [source["content"][-12:] for source in models.sources],
        **{f"the model at step {step}": sha256 for step, sha256 in hashes.items()},
    }

"""Everything that is checked or made before the first trial. A refusal changes nothing that a run holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from analysis.store.experiment import CooccurrenceRecord, NamedModels
from analysis.store.hashes import file_sha256
from analysis.store.parts import read_cooccurrence, read_parts
from analysis.store.paths import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths
from dsprobe.checkpoints.inspection import inspect_series
from dsprobe.corpus.build import make_store
from dsprobe.corpus.corpus import Corpus
from dsprobe.intervene.cooccurrence import write_cooccurrence
from dsprobe.intervene.experiment import Experiment, design_unless_stored, require_unchanged
from dsprobe.objectives.catalogue import OBJECTIVES
from dsprobe.objectives.pairs import PAIRS
from dsprobe.runs.changes import differences
from dsprobe.runs.corpus import locate_corpus
from dsprobe.runs.manifest import mark_as_newest, require_checkpoints, stored_recipe, with_settings_of
from dsprobe.runtime.errors import UserError
from dsprobe.settings.options import RunOptions
from dsprobe.settings.recipe import Recipe
from dsprobe.settings.recipe_files import load_recipe
from dsprobe.settings.stored import from_stored

_FOR_MODELS: dict[str, Any] = {
    "facts": True,
    "trials": True,
    "corpus": True,
    "model": {"tokenizer"},
    "training": {"length", "mask_rate", "betas", "eps", "weight_decay", "clipping"},
}


def prepare_experiment(
    options: RunOptions, run: RunPaths, paths: ExperimentPaths, models: Sequence[str]
) -> None:
    stored = Experiment.read(paths) if paths.record.is_file() else None
    if models or (stored and stored.released):
        _prepare_released(options, run, paths, models, stored)
    else:
        _prepare_own(options, run, paths)
    read_parts(
        run, paths, paths.started_steps(), columns=[]
    )  # New parts must not join damaged or outdated ones.
    mark_as_newest(run)


def _prepare_own(options: RunOptions, run: RunPaths, paths: ExperimentPaths) -> None:
    require_checkpoints(run)
    # A new experiment is a variation on the main one.
    base = with_settings_of(with_settings_of(stored_recipe(run), run.experiment(DEFAULT_EXPERIMENT)), paths)
    recipe = _apply(options, base, {"facts": True, "trials": True}, "facts.* and trials.*")
    if not run.tokens.is_dir():
        raise UserError(f"{run.tokens} is missing. Make it again with `dsprobe prepare --run {run.root}`.")
    corpus = Corpus.open(run.tokens, recipe)
    if experiment := design_unless_stored(
        paths, recipe, PAIRS.cloze_encoder(corpus.tokenizer, recipe.facts.rules)
    ):
        experiment.write(paths)
    if not read_cooccurrence(paths):
        write_cooccurrence(paths.cooccurrence, Experiment.read(paths).items, corpus.store, corpus.tokenizer)
        CooccurrenceRecord(sha256=file_sha256(paths.cooccurrence)).write(paths.cooccurrence_record)


def _prepare_released(
    options: RunOptions,
    run: RunPaths,
    paths: ExperimentPaths,
    models: Sequence[str],
    stored: Experiment | None,
) -> None:
    if stored and not stored.released:
        raise UserError(f"{paths.root} probes the run's own checkpoints. Give the models another --name.")
    before = stored.released if stored else None
    base = from_stored(Recipe, before.recipe, paths.record) if before else load_recipe("released")
    recipe = _apply(
        options, base, _FOR_MODELS, "facts.*, trials.*, corpus.*, the tokenizer, rows' and Adam's"
    )
    # Once there are observations, they bind what may follow.
    binding = before if paths.started_steps() else None
    known = binding.sources if binding else []
    has_store = bool(binding) and paths.tokens.is_dir() and recipe.corpus == base.corpus
    sources = [] if has_store else locate_corpus(run.root, recipe.corpus, known)

    released, tokenizer = inspect_series(
        models or [each.place for each in (before.models if before else [])], recipe
    )
    if before and not models:
        pairs = zip(released.models, before.models, strict=True)
        named = [now.model_copy(update={"name": then.name}) for now, then in pairs]
        released = released.model_copy(update={"models": named})
    identities = known if has_store else [source.identity(known) for source in sources]
    released = released.model_copy(update={"sources": identities})
    if binding:
        require_unchanged(paths, differences(_defining(binding, binding), _defining(released, binding)))

    encoder = OBJECTIVES[released.objective].cloze_encoder(tokenizer, recipe.facts.rules)
    experiment = design_unless_stored(paths, recipe, encoder, is_released=True) or stored
    assert experiment
    if not has_store:
        mark_as_newest(run)  # From here on the folder is a run, even if this is killed.
        reusable_stores = [each.tokens for each in run.experiments()]
        make_store(paths.tokens, sources, recipe.corpus, tokenizer, reusable_stores)
    Corpus.open(paths.tokens, recipe)
    replace(experiment, released=released).write(paths)


def _apply(options: RunOptions, base: Recipe, allowed: dict[str, Any], in_words: str) -> Recipe:
    recipe = options.apply_to(base)
    if changed := differences(base.model_dump(exclude=allowed), recipe.model_dump(exclude=allowed)):
        raise UserError(f"These interventions take only {in_words} settings ({changed[0]}). Leave it out.")
    return recipe


def _defining(released: NamedModels, started: NamedModels) -> dict[str, Any]:
    """A series may grow, but the models that it was started with stay."""
    steps = {entry.step for entry in started.models}
    settings = Recipe(**released.recipe).model_dump(
        include={"corpus", "training"}, exclude={"corpus": {"sources"}}
    )
    return settings | {
        "the tokenizer": released.vocabulary_sha256[:12],
        "the corpus": [source["content"][-12:] for source in released.sources],
        **{
            f"the model at step {each.step or 0}": each.sha256[:12]
            for each in released.models
            if each.step in steps
        },
    }

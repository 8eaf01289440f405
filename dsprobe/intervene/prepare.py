"""Everything that is checked or made before the first trial. A refusal changes nothing that a run holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from analysis.errors import UserError
from analysis.store.experiment import CooccurrenceRecord, NamedModels
from analysis.store.hashes import file_sha256, json_sha256
from analysis.store.parts import read_cooccurrence, read_parts
from analysis.store.paths import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths
from dsprobe.checkpoints.inspection import inspect_models
from dsprobe.corpus.build import make_store
from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.sources import Source
from dsprobe.intervene.cooccurrence import write_cooccurrence
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.settling import settle_experiment
from dsprobe.objectives.objective import Objective
from dsprobe.objectives.pairs import PAIRS
from dsprobe.runs.changes import differences
from dsprobe.runs.corpus import locate_corpus
from dsprobe.runs.manifest import mark_as_newest, require_checkpoints, stored_recipe, with_settings_of
from dsprobe.runtime.console import say
from dsprobe.settings.options import RunOptions
from dsprobe.settings.recipe import Recipe
from dsprobe.settings.recipe_files import load_recipe
from dsprobe.settings.stored import as_stored, from_stored

# The settings that an intervention may change: whole sections, or some of their names.
_FREE_IN_A_RUN: dict[str, Any] = {"facts": True, "trials": True}
_FREE_FOR_MODELS = _FREE_IN_A_RUN | {
    "corpus": True,
    "model": {"tokenizer"},
    "training": {"length", "mask_rate", "betas", "eps", "weight_decay", "clipping"},
}


@dataclass(frozen=True)
class _Target:
    """What a command asks to probe."""

    recipe: Recipe
    objective: Objective
    tokenizer: PreTrainedTokenizerBase
    tokens: Path  # the token store's folder
    to_tokenize: Sequence[Source] = ()  # if that store has yet to be made
    named_models: NamedModels | None = None  # None for the run's own checkpoints


def prepare_experiment(
    options: RunOptions, run: RunPaths, paths: ExperimentPaths, models: Sequence[str]
) -> None:
    stored = Experiment.find(paths)
    if models or (stored and stored.named_models):
        target = _named_models(options, run, paths, models, stored)
    else:
        target = _own_checkpoints(options, run, paths)
    encoder = target.objective.cloze_encoder(target.tokenizer, target.recipe.facts.rules)
    experiment = settle_experiment(paths, target.recipe, encoder, target.named_models)
    if stored:
        read_parts(run, paths, paths.started_steps(), columns=[])  # New parts must not join damaged ones.

    mark_as_newest(run)  # From here on the folder is a run, even if this is killed.
    if target.to_tokenize:
        reusable_stores = [each.tokens for each in run.experiments()]
        make_store(target.tokens, target.to_tokenize, target.recipe.corpus, target.tokenizer, reusable_stores)
    corpus = Corpus.open(target.tokens, target.recipe)  # Cuts it into rows, once, before ranks share it.
    if target.to_tokenize:
        say(corpus.summary())
    if experiment != stored:
        experiment.write(paths)
    # A named model's corpus is not the one that it learnt from, so counts in it would explain nothing.
    if not target.named_models and not read_cooccurrence(paths):
        write_cooccurrence(paths.cooccurrence, experiment.items, corpus.store, corpus.tokenizer)
        CooccurrenceRecord(sha256=file_sha256(paths.cooccurrence)).write(paths.cooccurrence_record)


def _own_checkpoints(options: RunOptions, run: RunPaths, paths: ExperimentPaths) -> _Target:
    require_checkpoints(run)
    as_main = with_settings_of(stored_recipe(run), run.experiment(DEFAULT_EXPERIMENT))
    base = with_settings_of(as_main, paths)  # A new experiment is a variation on the main one.
    recipe = _apply(options, base, _FREE_IN_A_RUN, "facts.* and trials.*")
    if not run.tokens.is_dir():
        raise UserError(f"{run.tokens} is missing. Make it again with `dsprobe prepare {run.option}`.")
    return _Target(recipe, PAIRS, Corpus.open(run.tokens, recipe).tokenizer, run.tokens)


def _named_models(
    options: RunOptions,
    run: RunPaths,
    paths: ExperimentPaths,
    names: Sequence[str],
    stored: Experiment | None,
) -> _Target:
    """Those of `names`, or without any the ones that the stored experiment lists."""
    if stored and not stored.named_models:
        raise UserError(f"{paths.root} probes the run's own checkpoints. Give the models another --name.")
    before = stored.named_models if stored else None
    base = from_stored(Recipe, before.recipe, paths.record) if before else load_recipe("released")
    recipe = _apply(
        options, base, _FREE_FOR_MODELS, "facts.*, trials.*, corpus.*, the tokenizer, rows' and Adam's"
    )

    # Once there are observations, the experiment keeps the text that they were made with.
    identities = before.sources if before and paths.started_steps() else []
    to_tokenize = []
    if not (identities and paths.tokens.is_dir() and recipe.corpus == base.corpus):
        to_tokenize = locate_corpus(run.root, recipe.corpus, identities)
        identities = [source.identity(identities) for source in to_tokenize]

    listed = before.models if before and not names else []
    inspected = inspect_models(names or [model.place for model in listed], recipe)
    named_models = NamedModels(
        recipe=as_stored(recipe),
        objective=inspected.objective.name,
        vocabulary_sha256=json_sha256(inspected.tokenizer.vocab),
        models=[  # A listed model is opened by its place, but keeps the name that it was given.
            now.model_copy(update={"name": then.name})
            for now, then in zip(inspected.checkpoints, listed or inspected.checkpoints, strict=True)
        ],
        sources=identities,
    )
    return _Target(recipe, inspected.objective, inspected.tokenizer, paths.tokens, to_tokenize, named_models)


def _apply(options: RunOptions, base: Recipe, free: dict[str, Any], in_words: str) -> Recipe:
    recipe = options.apply_to(base)
    if changes := differences(base.model_dump(exclude=free), recipe.model_dump(exclude=free)):
        raise UserError(f"These interventions take only {in_words} settings ({changes[0]}). Leave it out.")
    return recipe

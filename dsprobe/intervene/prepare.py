"""Everything that is checked or made before the first trial. A refusal changes nothing that a run holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from analysis.errors import UserError
from analysis.store.experiment import CooccurrenceRecord, ExperimentRecord, NamedModels
from analysis.store.hashes import file_sha256, json_sha256
from analysis.store.manifest import Manifest
from analysis.store.parts import PartReader, read_cooccurrence
from analysis.store.paths import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths
from dsprobe.checkpoints.inspection import inspect_models
from dsprobe.checkpoints.series import named_models_sampler
from dsprobe.corpus.build import make_store, reuse_store
from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.sources import Source
from dsprobe.intervene.cooccurrence import write_cooccurrence
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.settling import settle_experiment
from dsprobe.intervene.unembedded import require_embedded_tokens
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
    same_tokens: Path | None = None  # another experiment's store, to take instead of tokenizing


def prepare_experiment(
    options: RunOptions, run: RunPaths, paths: ExperimentPaths, models: Sequence[str]
) -> None:
    stored = Experiment.find(paths)
    if stored and stored.named_models:
        target = _named_models(options, run, paths, models, origin=paths)
    elif stored and models:
        raise UserError(f"{paths.root} probes the run's own checkpoints. Give the models another --name.")
    elif models:
        target = _named_models(options, run, paths, models, origin=None)
    elif first := _first_of_named_models(run):  # A new experiment is a variation on that one.
        target = _named_models(options, run, paths, models, origin=first)
    else:
        target = _own_checkpoints(options, run, paths)
    encoder = target.objective.cloze_encoder(target.tokenizer, target.recipe.facts.rules)
    experiment = settle_experiment(paths, target.recipe, encoder, target.named_models)
    if stored:
        # New parts must not join damaged ones.
        PartReader(run, paths).read_all(paths.started_steps(), columns=[])

    mark_as_newest(run)  # From here on the folder is a run, even if this is killed.
    if target.same_tokens:
        reuse_store(target.same_tokens, target.tokens)
    elif target.to_tokenize:
        reusable_stores = [each.tokens for each in run.experiments()]
        make_store(target.tokens, target.to_tokenize, target.recipe.corpus, target.tokenizer, reusable_stores)
    corpus = Corpus.open(target.tokens, target.recipe)  # Cuts it into rows, once, before ranks share it.
    if target.to_tokenize:
        say(corpus.summary())
    if experiment != stored:
        if (named := target.named_models) and named.embedding_rows:
            require_embedded_tokens(experiment, named_models_sampler(corpus, named), named.embedding_rows)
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


def _first_of_named_models(run: RunPaths) -> ExperimentPaths | None:
    """The experiment whose models are the run's own, in a run that has no pre-training."""
    experiments = [] if Manifest.find(run) else run.experiments()
    listed = [ExperimentRecord.read(each.record).released for each in experiments]
    places = {tuple(model.place for model in each.models) for each in listed if each}
    if len(places) > 1 and experiments[0].name != DEFAULT_EXPERIMENT:
        raise UserError(f"The experiments of {run.root} probe different models. Say which with --model.")
    return experiments[0] if places else None


def _named_models(
    options: RunOptions,
    run: RunPaths,
    paths: ExperimentPaths,
    names: Sequence[str],
    origin: ExperimentPaths | None,
) -> _Target:
    """Those of `names`, or without any the ones that `origin` lists.

    `origin` is the stored experiment that gives the settings and the corpus: this one, or the one it varies.
    """
    before = ExperimentRecord.read(origin.record).released if origin else None
    base = from_stored(Recipe, before.recipe, origin.record) if origin and before else load_recipe("released")
    recipe = _apply(
        options, base, _FREE_FOR_MODELS, "facts.*, trials.*, corpus.*, the tokenizer, rows' and Adam's"
    )
    # Once there are observations, the experiment keeps the text and the rows that they were made with.
    begun = before if origin == paths and paths.started_steps() else None
    is_variation = origin != paths and (recipe.corpus, recipe.model) == (base.corpus, base.model)
    identities = before.sources if before and (begun or is_variation) else []
    to_tokenize = []
    if not (origin and identities and origin.tokens.is_dir() and recipe.corpus == base.corpus):
        to_tokenize = locate_corpus(run.root, recipe.corpus, identities)
        identities = [source.identity(identities) for source in to_tokenize]

    listed = before.models if before and not names else []
    begun_hashes = {model.sha256 for model in begun.models} if begun else set()
    inspected = inspect_models(names or [model.place for model in listed], recipe, begun_hashes)
    named_models = NamedModels(
        recipe=as_stored(recipe),
        objective=inspected.objective.name,
        vocabulary_sha256=json_sha256(inspected.tokenizer.vocab),
        models=[  # A listed model is opened by its place, but keeps the name that it was given.
            now.model_copy(update={"name": then.name})
            for now, then in zip(inspected.checkpoints, listed or inspected.checkpoints, strict=True)
        ],
        sources=identities,
        rows_open_as_tokenizer=begun.rows_open_as_tokenizer if begun else True,
        embedding_rows=inspected.embedding_rows,
    )
    target = _Target(
        recipe, inspected.objective, inspected.tokenizer, paths.tokens, to_tokenize, named_models
    )
    if origin and before and is_variation and not to_tokenize:
        if named_models.vocabulary_sha256 != before.vocabulary_sha256:
            raise UserError(
                f"The tokenizer has changed since {origin.root} began. Give --model and --corpus."
            )
        return replace(target, same_tokens=origin.tokens)
    return target


def _apply(options: RunOptions, base: Recipe, free: dict[str, Any], in_words: str) -> Recipe:
    recipe = options.apply_to(base)
    if changes := differences(base.model_dump(exclude=free), recipe.model_dump(exclude=free)):
        raise UserError(f"These interventions take only {in_words} settings ({changes[0]}). Leave it out.")
    return recipe

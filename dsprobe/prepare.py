"""Everything that is checked or made before the first update. A refusal changes nothing that a run holds."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from analysis.parts import read_step
from analysis.schema import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths
from dsprobe.console import say
from dsprobe.corpus.batches import Corpus
from dsprobe.corpus.build import make_store
from dsprobe.corpus.sources import Source, find_sources, is_available, sample_text
from dsprobe.corpus.store import TOKENIZER
from dsprobe.corpus.tokenizer import count_tokenizer, load_tokenizer
from dsprobe.engine.config import Config, default_config_path, read_config, resolve, with_written_values
from dsprobe.errors import UserError
from dsprobe.facts import world
from dsprobe.intervene.experiment import Experiment, design_unless_stored
from dsprobe.recipe import CORPUS_TOKENIZER, GENERATED_WORLD, Recipe
from dsprobe.recipe_files import differences
from dsprobe.request import Request
from dsprobe.runs import GENERATED_CORPUS, Manifest


def prepare_run(request: Request, run: RunPaths, ranks: int, needs_facts: bool = False) -> None:
    """Check the request against what is stored, then write the token store, manifest and experiment."""
    stored = Manifest.read(run) if run.manifest.is_file() else None
    main = run.experiment(DEFAULT_EXPERIMENT)
    if stored and not request.deepspeed_config:
        config = stored.deepspeed_config
    else:
        config = read_config(request.deepspeed_config or default_config_path())
    recipe = request.recipe_over(_with_experiment(stored.recipe, main) if stored else None)
    recipe = with_written_values(recipe, config, ranks)
    resolve(config, recipe.training, ranks)
    if stored:
        stored.require_own_checkpoints(run)
        _require_same_settings(
            run, _defining(stored.recipe, stored.deepspeed_config), _defining(recipe, config)
        )

    has_store = stored is not None and run.tokens.is_dir()
    sources = _sources(run, recipe, stored, has_store)
    tokenizer = load_tokenizer(str(run.tokens / TOKENIZER)) if has_store else _new_tokenizer(recipe, sources)
    # Before the corpus, which can take hours.
    experiment = (
        design_unless_stored(main, recipe, tokenizer) if needs_facts or request.changes_facts else None
    )
    if not has_store:
        neighbours = [RunPaths(folder).tokens for folder in sorted(run.root.parent.glob("*"))]
        make_store(run.tokens, sources, recipe.corpus, tokenizer, lenders=neighbours)

    corpus = Corpus.open(run.tokens, recipe)
    record = corpus.store.record
    if stored and stored.corpus["sha256"] != record["sha256"]:
        raise UserError(f"{run.tokens} is not the text that this run was started on. Restore it from a copy.")
    _describe(corpus)
    if recipe.training.warmup_steps >= recipe.training.steps:
        say(f"The run ends inside its {recipe.training.warmup_steps:,} warm-up steps, below the full rate.")
    Manifest(
        recipe=recipe,
        checkpoint_steps=recipe.training.checkpoint_steps(),
        corpus={key: record[key] for key in ("sha256", "sources", "counts")},
        deepspeed_config=config,
        starts=stored.starts if stored else [],
    ).write(run)
    if experiment:
        experiment.write(main)


def prepare_experiment(request: Request, run: RunPaths, paths: ExperimentPaths) -> None:
    manifest = Manifest.read(run)
    manifest.require_own_checkpoints(run)
    # A new experiment is a variation on the main one.
    stored = _with_experiment(_with_experiment(manifest.recipe, run.experiment(DEFAULT_EXPERIMENT)), paths)
    recipe = request.apply_to(stored)
    of_the_run = (settings.model_dump(exclude={"facts", "trials"}) for settings in (stored, recipe))
    if changed := differences(*of_the_run):
        raise UserError(
            f"Interventions take only facts.* and trials.* settings ({changed[0]}). Leave it out."
        )
    if not run.saved_steps():
        raise UserError(f"{run.root} has no checkpoint yet. Run `dsprobe pretrain --run {run.root}` first.")
    if not run.tokens.is_dir():
        raise UserError(f"{run.tokens} is missing. Make it again with `dsprobe prepare --run {run.root}`.")
    if experiment := design_unless_stored(paths, recipe, Corpus.open(run.tokens, recipe).tokenizer):
        experiment.write(paths)
    for step in paths.started_steps():
        read_step(run, paths, step, columns=[])  # New parts must not join damaged or outdated ones.
    run.manifest.touch()  # Makes this the newest run, for the report.


def _with_experiment(recipe: Recipe, paths: ExperimentPaths) -> Recipe:
    if not paths.record.is_file():
        return recipe
    experiment = Experiment.read(paths)
    return recipe.model_copy(update={"facts": experiment.facts, "trials": experiment.settings})


def _defining(recipe: Recipe, config: Config) -> dict[str, Any]:
    warm_up = config.get("scheduler", {}).get("params", {}).get("warmup_type")
    return recipe.defining() | {"warmup_type": "log" if warm_up == "log" else "linear"}


def _require_same_settings(run: RunPaths, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    if changed := differences(stored, wanted):
        more = f"; and {len(changed) - 4} more" if len(changed) > 4 else ""
        raise UserError(
            f"{run.root} was started with other settings: {'; '.join(changed[:4])}{more}. "
            f"Resume it with `--run {run.root}` alone, or start another run with --run DIR."
        )


def _sources(run: RunPaths, recipe: Recipe, stored: Manifest | None, has_store: bool) -> list[Source]:
    """The corpus's sources, which for a stored run must hold the text that it was started on."""
    known = stored.corpus["sources"] if stored else []
    generated = run.root / GENERATED_CORPUS
    if GENERATED_WORLD in recipe.corpus.sources and not generated.is_file():
        world.write_corpus(generated)
    names = [str(generated) if name == GENERATED_WORLD else name for name in recipe.corpus.sources]
    is_unchanged = stored is not None and stored.recipe.corpus.sources == recipe.corpus.sources
    if has_store and is_unchanged and not all(is_available(name, known) for name in names):
        say("The corpus is no longer where it was; going on with the run's own token store.")
        return []
    sources = find_sources(names, recipe.corpus, known)
    if stored and [source.identity(known)["content"] for source in sources] != [
        old["content"] for old in known
    ]:
        raise UserError(
            f"{run.root} was started on another corpus: the text of {', '.join(recipe.corpus.sources)} "
            "is not what it was. Give the same files with --corpus, or start another run with --run DIR."
        )
    return sources


def _new_tokenizer(recipe: Recipe, sources: list[Source]) -> PreTrainedTokenizerBase:
    if recipe.model.tokenizer == CORPUS_TOKENIZER:
        return count_tokenizer(sample_text(sources, recipe.corpus))
    return load_tokenizer(recipe.model.tokenizer)


def _describe(corpus: Corpus) -> None:
    counts, spans = corpus.store.record["counts"], corpus.spans
    say(
        f"Corpus: {counts['documents']:,} documents "
        f"({counts['documents_too_short']:,} too short for a pair), "
        f"{counts['sentences']:,} sentences, {counts['tokens']:,} tokens; "
        f"{len(spans.training):,} rows to train on and {len(spans.held_out):,} held out."
    )
    if not len(spans.held_out):
        say("There will be no held-out losses: they need two documents, and corpus.held_out above 0.")

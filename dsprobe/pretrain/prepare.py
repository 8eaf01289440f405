"""Everything that is checked or made before the first update. A refusal changes nothing that a run holds."""

import shutil
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedTokenizerBase

from analysis.store.paths import DEFAULT_EXPERIMENT, RunPaths
from dsprobe.corpus.build import make_store
from dsprobe.corpus.sources import Source, find_sources, is_available, sample_text
from dsprobe.corpus.store import TOKENIZER, TokenStore
from dsprobe.corpus.tokenizer import count_tokenizer, load_tokenizer
from dsprobe.engine.config import Config, default_config_path, read_config, resolve, with_written_values
from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.intervene.experiment import design_unless_stored, with_experiment
from dsprobe.model.bert import parameter_count
from dsprobe.objectives.batches import Corpus
from dsprobe.runs.changes import differences
from dsprobe.runs.corpus import with_worlds_written
from dsprobe.runs.manifest import Manifest
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError
from dsprobe.settings.options import RunOptions
from dsprobe.settings.recipe import CORPUS_TOKENIZER, Recipe

if TYPE_CHECKING:
    from dsprobe.finetune.jobs import FinetuneSeries

_BYTES_A_PARAMETER = 12  # its weight and two moments, in fp32


def prepare_run(
    options: RunOptions, run: RunPaths, ranks: int, whole_study: bool = False
) -> list["FinetuneSeries"]:
    """Check the options against what is stored, then write the token store, manifest and experiment.

    Returns what a whole study has to fine-tune.
    """
    stored = Manifest.find(run)
    main = run.experiment(DEFAULT_EXPERIMENT)
    if stored and not options.deepspeed_config:
        config = stored.deepspeed_config
    else:
        config = read_config(options.deepspeed_config or default_config_path())
    recipe = options.recipe_over(with_experiment(stored.recipe, main) if stored else None)
    recipe = with_written_values(recipe, config, ranks)
    resolve(config, recipe.training, ranks)
    if stored:
        stored.require_own_checkpoints(run)
        _require_same_settings(
            run, _defining(stored.recipe, stored.deepspeed_config), _defining(recipe, config)
        )

    has_store = stored is not None and run.tokens.is_dir()
    sources = _sources(run, recipe, stored, has_store)
    tokenizer = _stored_tokenizer(run) if has_store else _new_tokenizer(recipe, sources)
    # Before the corpus, which can take hours.
    _require_disk_space(run, recipe, tokenizer, whole_study)
    needs_facts = whole_study or options.changes_facts
    experiment = (
        design_unless_stored(main, recipe, ClozeEncoder(tokenizer, recipe.facts.rules))
        if needs_facts
        else None
    )
    tasks = [_read_task(run, recipe, task) for task in recipe.finetune.tasks if whole_study]
    if not has_store:
        neighbours = [RunPaths(folder).tokens for folder in sorted(run.root.parent.glob("*"))]
        make_store(run.tokens, sources, recipe.corpus, tokenizer, reusable_stores=neighbours)
        _require_disk_space(run, recipe, tokenizer, whole_study)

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
    return tasks


def _read_task(run: RunPaths, recipe: Recipe, task: str) -> "FinetuneSeries":
    from dsprobe.finetune.jobs import FinetuneSeries

    series = FinetuneSeries.read(task, task, recipe, on_checkpoints=True)
    series.require_same_as_stored(run)
    return series


def _require_disk_space(
    run: RunPaths, recipe: Recipe, tokenizer: PreTrainedTokenizerBase, whole_study: bool
) -> None:
    to_save = len(set(recipe.training.checkpoint_steps()) - set(run.saved_steps()))
    each = _BYTES_A_PARAMETER * parameter_count(recipe.model, tokenizer)
    # A resume point is deleted only once the next save is whole.
    needed, free = (to_save + 1 - len(run.resume_steps())) * each, shutil.disk_usage(run.root).free
    if whole_study:  # A fine-tuned model is weights alone.
        needed += to_save * len(recipe.finetune.tasks) * len(recipe.finetune.seeds) * each // 3
    if to_save and needed > free:
        raise UserError(
            f"{to_save:,} checkpoints and a resume point need {needed / 1e9:,.2f} GB, and the disk of "
            f"{run.root} has {free / 1e9:,.2f} GB free. Make room, or raise training.checkpoint_every."
        )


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
    names = with_worlds_written(run.root, recipe.corpus.sources)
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


def _stored_tokenizer(run: RunPaths) -> PreTrainedTokenizerBase:
    return load_tokenizer(str(TokenStore.open(run.tokens).folder / TOKENIZER))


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

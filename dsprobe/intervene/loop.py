"""Every trial at every checkpoint, skipping what is already on disk."""

import itertools
from typing import Any

import torch

from analysis.parts import write_part
from analysis.schema import KINDS, ExperimentPaths, RunPaths
from dsprobe.console import progress, say
from dsprobe.corpus.batches import Corpus
from dsprobe.engine.checkpoints import load_checkpoint
from dsprobe.engine.config import probing_config
from dsprobe.engine.ranks import Ranks, lone_rank
from dsprobe.engine.update import start_engine
from dsprobe.facts.cloze import make_cloze
from dsprobe.facts.wording import statement
from dsprobe.intervene.experiment import Experiment
from dsprobe.intervene.observations import trial_rows
from dsprobe.intervene.plan import Trial
from dsprobe.intervene.trial import Probe
from dsprobe.model.bert import new_bert
from dsprobe.runs import Manifest

Parts = dict[int, list[Trial]]


def probe_checkpoints(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    """Ranks divide the checkpoints. Each has its own engine, since a shared one would mix gradients."""
    recipe, experiment, steps = Manifest.read(run).recipe, Experiment.read(paths), run.saved_steps()
    to_do = _missing_parts(paths, experiment, steps[ranks.rank :: ranks.count])
    if not to_do:
        return
    corpus = Corpus.open(run.tokens, recipe)
    settings, rules = experiment.settings, experiment.facts.rules
    statements = [{kind: statement(item, kind, rules) for kind in KINDS} for item in experiment.items]
    clozes = [{kind: make_cloze(corpus.tokenizer, said[kind]) for kind in KINDS} for said in statements]
    total = sum(len(trials) for parts in to_do.values() for trials in parts.values())
    say(
        f"Probing {len(experiment.items):,} items in {len(experiment.trials):,} trials at each of "
        f"{len(steps)} checkpoints, in batches of {experiment.batch_size}."
    )

    torch.set_float32_matmul_precision("highest")  # TF32's rounding is of the order of the effect.
    model_name = f"bert-{recipe.model.layers}x{recipe.model.hidden_size}-seed{recipe.seed}"
    model = new_bert(recipe.model, corpus.tokenizer, recipe.seed)
    config = probing_config(recipe.training, settings.learning_rate)
    with lone_rank(), start_engine(model, config) as engine, progress("Intervening", total) as advance:

        def probe_checkpoint(step: int, parts: Parts) -> None:
            probed = {"model": model_name, "step": step, "optimizer_state": "saved"}
            probe = Probe(engine, load_checkpoint(run.checkpoint(step), step), clozes, settings.seed)
            for number, part_numbers in itertools.groupby(parts, key=lambda part: parts[part][0].background):
                batch = corpus.background_batch(
                    settings.seed, number, experiment.batch_size - settings.premises
                )
                background = probe.background(number, batch, settings.premises)
                for part in part_numbers:
                    rows: list[dict[str, Any]] = []
                    for trial, scores in zip(parts[part], probe.run(parts[part], background), strict=True):
                        rows.extend(trial_rows(trial, scores, experiment.items, statements))
                        advance(1, f"step {step:,}")
                    write_part(
                        paths.part(step, part), [probed | row for row in rows], run.checkpoint_sha256(step)
                    )

        for step, parts in to_do.items():
            probe_checkpoint(step, parts)


def _missing_parts(paths: ExperimentPaths, experiment: Experiment, steps: list[int]) -> dict[int, Parts]:
    parts = list(enumerate(experiment.parts()))
    missing = {
        step: {n: trials for n, trials in parts if not paths.part(step, n).is_file()} for step in steps
    }
    return {step: parts for step, parts in missing.items() if parts}

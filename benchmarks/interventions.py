"""One checkpoint's trials. A round times each part of the work, and a design counts the parts."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from analysis.designs.catalogue import INHERITANCE, built_in
from analysis.wording.inheritance import as_rows
from benchmarks.bench import Bench, Round, now, seconds_each, stock_inputs
from dsprobe.checkpoints.own import load_checkpoint, save_checkpoint
from dsprobe.checkpoints.training_state import initial_state
from dsprobe.corpus.corpus import Corpus
from dsprobe.engine.config import ACCUMULATION, MICRO_BATCH, probing_config
from dsprobe.engine.library import deepspeed
from dsprobe.engine.update import start_engine
from dsprobe.facts.selection import select_items
from dsprobe.intervene.encoding import EncodedTrial, TrialEncoder
from dsprobe.intervene.observations import trial_rows
from dsprobe.intervene.plan import plan_trials
from dsprobe.intervene.trial import TrialRunner
from dsprobe.model.parameters import decay_groups
from dsprobe.objectives.batches import Batch, joined
from dsprobe.objectives.gradients import rows_at_once
from dsprobe.objectives.pairs import PAIRS
from dsprobe.pretrain.metrics import RunningLosses
from dsprobe.questions.encoder import SentenceEncoder
from dsprobe.questions.selection import word_items
from dsprobe.runtime.ranks import Ranks, lone_rank
from dsprobe.settings.recipe import GENERATED_WORLD, FactSettings, Recipe, TrainingSettings, TrialSettings

BATCH, PREMISES = 256, 20
_TRIALS_TIMED = 2


@dataclass(frozen=True)
class Design:
    trials: int
    backgrounds: int

    def project(self, parts: Round) -> float:
        return parts["checkpoint"] + self.backgrounds * parts["background"] + self.trials * parts["trial"]


@contextmanager
def ours(bench: Bench, whole: Design | None = None) -> Iterator[Callable[[], Round]]:
    sampler, model, folder = bench.sampler(), bench.model(), bench.folder / "checkpoint"
    encoded_trials, numbers = _encoded_trials(sampler.corpus), itertools.count()
    state = initial_state(model)
    moments = {name: torch.full_like(weight, 1e-8) for name, weight in state.weights.items()}
    copies = {moment: {name: each.clone() for name, each in moments.items()} for moment in state.moments}
    save_checkpoint(
        folder,
        replace(state, moments=copies, adam_step=1000),
        model.config,
        sampler.corpus.tokenizer,
        {},
        "",
        RunningLosses().totals(Ranks()),
    )
    del state, moments, copies

    with (
        lone_rank(),
        start_engine(model, probing_config(TrainingSettings(), 1e-4)) as engine,
    ):

        def work(runner: TrialRunner, trials: int) -> tuple[float, float]:
            """Seconds for a background with its sham, and for each of its trials."""
            started, number = now(), next(numbers)
            background = runner.background(
                number, sampler.background_batch(0, number, BATCH - PREMISES), PREMISES
            )
            with_gradient, chosen = now(), list(itertools.islice(encoded_trials, trials))
            for encoded, scores in zip(chosen, runner.run(chosen, background), strict=True):
                list(trial_rows(encoded.asked, scores))
            finished = now()
            sham = seconds_each(lambda: list(runner.run([], background)))
            return with_gradient - started + sham, (finished - with_gradient - sham) / trials

        def take_round() -> Round:
            started = now()
            runner = TrialRunner(engine, PAIRS, load_checkpoint(folder, 0), seed=0)
            loading = now() - started
            parts = dict(
                zip(["background", "trial"], work(runner, _TRIALS_TIMED), strict=True), checkpoint=loading
            )
            if whole:
                each = whole.trials // whole.backgrounds
                parts["whole"] = (
                    loading + seconds_each(lambda: work(runner, each), whole.backgrounds) * whole.backgrounds
                )
            return parts

        yield take_round


@contextmanager
def stock(bench: Bench, whole: Design | None = None) -> Iterator[Callable[[], Round]]:
    """For each arm: reload DeepSpeed's checkpoint, update on the whole batch, and score. It has no sham."""
    sampler, model, folder = bench.sampler(), bench.model(), bench.folder / "native"
    encoded_trials = _encoded_trials(sampler.corpus)
    with lone_rank():
        rows = rows_at_once(model.to(deepspeed.accelerator.get_accelerator().device_name()))
        config = probing_config(TrainingSettings(), 1e-4)
        config |= {"train_batch_size": BATCH, MICRO_BATCH: rows, ACCUMULATION: BATCH // rows}
        engine, *_ = deepspeed.initialize(model=model, model_parameters=decay_groups(model), config=config)
        # Adam has no state to save before its first update. One full micro-batch also warms the memory up.
        for size in [rows] + [1] * (BATCH // rows - 1):
            engine.backward(engine(**stock_inputs(sampler.training_batch(0, 1, size))).loss)
            engine.step()
        engine.save_checkpoint(folder)
        engine.load_checkpoint(folder)

        def arm(encoded: EncodedTrial, kind: str) -> None:
            engine.load_checkpoint(folder)
            background = sampler.background_batch(0, encoded.trial.number, BATCH - PREMISES)
            model.train()
            _update_on_whole_batch(engine, joined([encoded.premises[kind], background], pad=0), rows)
            _score(model, encoded)

        def trial() -> None:
            _score(model, encoded := next(encoded_trials))
            for kind in encoded.premises:
                arm(encoded, kind)

        def take_round() -> Round:
            encoded = next(encoded_trials)
            one_trial = seconds_each(lambda: _score(model, encoded)) + len(encoded.premises) * seconds_each(
                lambda: arm(encoded, "super")
            )
            parts = {"checkpoint": 0.0, "background": 0.0, "trial": one_trial}
            return parts | {"whole": seconds_each(trial, whole.trials) * whole.trials} if whole else parts

        yield take_round


def _encoded_trials(corpus: Corpus) -> Iterator[EncodedTrial]:
    """Full trials of the generated world's facts, whose sentences are as long as Leap-of-Thought's."""
    facts = FactSettings(source=GENERATED_WORLD, rules="paper", one_piece=False)
    settings, design = TrialSettings(validity=False), built_in(INHERITANCE)
    sentences = SentenceEncoder(PAIRS, corpus.tokenizer, Recipe(facts=facts, trials=settings))
    pieces = sentences.clozes.pieces
    shortest = sorted(
        select_items(facts, sentences.clozes).items,
        key=lambda item: (
            pieces(item.member, item.wording, item.object) + pieces(item.member, "is a", item.category)
        ),
    )[: 3 * PREMISES]
    items = word_items(design, as_rows(shortest), facts, settings)
    encoder = TrialEncoder(design, items, settings, sentences, corpus)
    return itertools.cycle([encoder.encode(trial) for trial in plan_trials(design, items, settings, "paper")])


def _update_on_whole_batch(engine: Any, batch: Batch, rows: int) -> None:
    for part in batch.split(rows):
        inputs = stock_inputs(part)
        labels, orders = inputs.pop("labels"), inputs.pop("next_sentence_label")
        output = engine(**inputs)
        words = cross_entropy(output.prediction_logits.flatten(0, 1), labels.flatten(), reduction="sum")
        order = cross_entropy(output.seq_relationship_logits, orders, reduction="sum")
        engine.backward((words / batch.target_count + order / (BATCH - PREMISES)) * math.ceil(BATCH / rows))
        engine.step()


@torch.no_grad()
def _score(model: Any, encoded: EncodedTrial) -> None:
    scoring = encoded.asked.scoring
    tokens, mask, is_read, prompt, token = (
        torch.tensor(array, device=model.device)
        for array in (
            scoring.prompts.tokens,
            scoring.prompts.is_token,
            scoring.is_read,
            scoring.prompt,
            scoring.token,
        )
    )
    logp = model.eval()(tokens, attention_mask=mask).prediction_logits[is_read].log_softmax(dim=1)[prompt]
    (logp > logp.gather(1, token[:, None])).sum(dim=1).tolist()

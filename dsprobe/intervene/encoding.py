"""A trial in tokens: what each arm teaches, and what is asked after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from dsprobe.facts.cloze import Cloze, ClozeEncoder
from dsprobe.facts.items import Item
from dsprobe.facts.wording import Statement, statement
from dsprobe.intervene.plan import Trial
from dsprobe.model.scoring import ScoringBatch, premise_batch
from dsprobe.objectives.batches import Batch
from dsprobe.runtime.errors import UserError


@dataclass(frozen=True)
class EncodedTrial:
    trial: Trial
    premises: dict[str, Batch]  # by arm
    asked: list[dict[str, Any]]  # each scored statement's columns in the observations
    scoring: ScoringBatch

    @classmethod
    def of(cls, trial: Trial, items: Sequence[Item], encoder: ClozeEncoder) -> Self:
        def said(kind: str) -> list[Statement]:
            return [statement(items[number], kind, encoder.rules) for number in trial.items]

        premises = {
            arm: premise_batch([_cloze(each, "correct", encoder) for each in said(arm)], encoder)
            for arm in trial.arms
        }
        asked, clozes = [], []
        for hypothesis in trial.hypotheses:
            for number, each in zip(trial.items, said(hypothesis), strict=True):
                item = items[number]
                about = {
                    "trial": trial.number,
                    "background": trial.background,
                    "item": number,
                    "category": item.category,
                    "other_category": item.other_category if trial.is_transfer else None,
                    "relation": item.relation,
                    "hypothesis": hypothesis,
                    "prompt": each.frame.prompt,
                }
                asked += [about | {"target": target, "object": word} for target, word in each.objects.items()]
                clozes += [_cloze(each, target, encoder) for target in each.objects]
        return cls(trial, premises, asked, ScoringBatch.of(clozes, encoder))


def _cloze(said: Statement, target: str, encoder: ClozeEncoder) -> Cloze:
    if not (cloze := encoder.cloze(said.frame, said.objects[target])):
        raise UserError(
            f'"{said.frame.filled(said.objects[target])}" cannot be scored: the tokenizer does not know its '
            "object, or joins it to a neighbouring word. Take that fact out, and start anew with --name."
        )
    return cloze

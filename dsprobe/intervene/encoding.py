"""A trial in tokens: what each arm teaches, and what is scored after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from dsprobe.facts.cloze import Cloze, ClozeEncoder
from dsprobe.facts.items import Item
from dsprobe.facts.wording import Statement, statement
from dsprobe.intervene.plan import Trial
from dsprobe.model.scoring import ScoringBatch
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.errors import UserError


@dataclass(frozen=True)
class EncodedTrial:
    trial: Trial
    premises: dict[str, Batch]  # by arm
    statements: list[dict[str, Any]]  # for each that is scored, its columns in the observations
    scoring: ScoringBatch

    @classmethod
    def of(cls, trial: Trial, items: Sequence[Item], objective: Objective, encoder: ClozeEncoder) -> Self:
        def said(kind: str) -> list[Statement]:
            return [statement(items[number], kind, encoder.rules) for number in trial.items]

        premises = {
            arm: objective.premise_batch(
                [_cloze(each, "correct", encoder) for each in said(arm)], encoder.tokenizer
            )
            for arm in trial.arms
        }
        statements, clozes = [], []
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
                statements += [
                    about | {"target": target, "object": word} for target, word in each.objects.items()
                ]
                clozes += [_cloze(each, target, encoder) for target in each.objects]
        return cls(trial, premises, statements, objective.scoring_batch(clozes, encoder.tokenizer))


def _cloze(said: Statement, target: str, encoder: ClozeEncoder) -> Cloze:
    if not (cloze := encoder.cloze(said.frame, said.objects[target])):
        raise UserError(
            f'"{said.frame.filled(said.objects[target])}" cannot be scored: the tokenizer does not know its '
            "object, or joins it to a neighbouring word. Take that fact out, and start anew with --name."
        )
    return cloze

"""One trial: update on premises plus a background, score, roll back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsprobe.checkpoints.training_state import TrainingState
from dsprobe.engine.state import Snapshot, load_state
from dsprobe.engine.update import Engine, loss_with_gradient
from dsprobe.intervene.encoding import EncodedTrial, Statements
from dsprobe.model.dropout import Dropout
from dsprobe.model.parts import split_into_parts
from dsprobe.model.scoring import Scores, score
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.gradients import batch_gradient
from dsprobe.objectives.losses import word_losses
from dsprobe.objectives.objective import Objective
from dsprobe.runtime.errors import UserError


@dataclass(frozen=True)
class Background:
    """The rows that all arms share. The gradient is a sum over rows, so theirs is computed once."""

    number: int
    gradient: list[Tensor]  # for each of the model's parameters
    global_target_count: int  # the loss's denominator: these rows' targets, and the premises' nominal ones


@dataclass(frozen=True)
class TrialScores:
    """The scores of a trial's statements before the update, after the sham and after each arm."""

    prior: Scores
    sham: Scores
    posteriors: dict[str, Scores]  # by arm
    of_parts: dict[str, dict[str, Scores]]  # by arm, with one part's update alone
    collateral: dict[str, float]  # by arm: the loss on other text, less the sham's


class TrialRunner:
    """An engine held at one checkpoint. Only `step` leaves it, within `rolling_back`.

    `parts` is the setting trials.parts. `other_text` is the rows whose loss gives the collateral.
    """

    def __init__(
        self,
        engine: Engine,
        objective: Objective,
        state: TrainingState,
        seed: int,
        parts: str | None = None,
        other_text: Batch | None = None,
    ) -> None:
        load_state(engine, state)
        self._engine, self._objective, self._step, self._seed = engine, objective, state.step, seed
        self._snapshot, self._other_text = Snapshot(engine), other_text
        self.parts = split_into_parts(self.model, by_layer=parts == "layers") if parts else {}

    @property
    def model(self) -> Any:
        return self._engine.model

    def set_rate(self, learning_rate: float) -> None:
        self._engine.set_rate(learning_rate)

    def background(self, number: int, rows: Batch, nominal_targets: int, update: int = 1) -> Background:
        """At the weights as they are now."""
        # The same denominator in every arm, or the sham would not be the same update less the premises.
        count = rows.target_count + nominal_targets
        key = _dropout_key("background", self._seed, number, update)
        return Background(number, batch_gradient(self.model, self._objective, rows, count, *key), count)

    def run(self, trials: Sequence[EncodedTrial], background: Background) -> Iterator[TrialScores]:
        """The trials of one background, which also share their sham update."""
        with self.updated(background):
            shams = [self.score(encoded.asked) for encoded in trials]
            sham_loss, sham_weights = self.loss_on_other_text(), self._weights_by_part()
        for encoded, sham in zip(trials, shams, strict=True):
            posteriors, of_parts, collateral = {}, {}, {}
            for arm, premises in encoded.premises.items():
                with self.updated(background, premises, encoded.trial.number):
                    posteriors[arm] = self.score(encoded.asked)
                    if self._other_text:
                        collateral[arm] = self.loss_on_other_text() - sham_loss
                    of_parts[arm] = self._score_each_part(encoded, sham_weights)
            yield TrialScores(self.score(encoded.asked), sham, posteriors, of_parts, collateral)

    @torch.no_grad()
    def loss_on_other_text(self) -> float:
        """The mean over its targets, without dropout. 0 if there is no such text."""
        if not self._other_text:
            return 0.0
        return float(word_losses(self.model, self._other_text).words.double().mean())

    def _weights_by_part(self) -> dict[str, list[Tensor]]:
        return {
            part: [each.detach().clone() for each in parameters] for part, parameters in self.parts.items()
        }

    @torch.no_grad()
    def _score_each_part(self, encoded: EncodedTrial, sham: dict[str, list[Tensor]]) -> dict[str, Scores]:
        """After an arm, and before it is rolled back: the sham's weights with the arm's in one part."""
        arm, scores = self._weights_by_part(), {}
        for part, parameters in self.parts.items():
            torch._foreach_copy_(list(parameters), sham[part])
        for part, parameters in self.parts.items():
            torch._foreach_copy_(list(parameters), arm[part])
            scores[part] = self.score(encoded.asked)
            torch._foreach_copy_(list(parameters), sham[part])
        return scores

    def score(self, statements: Statements) -> Scores:
        """Always the trial's own prompts as one batch, so that equal weights give equal scores."""
        scores = score(self.model, statements.scoring)
        if not np.isfinite(scores.logp).all():
            raise self._not_finite("a score")
        return scores

    @contextmanager
    def updated(
        self, background: Background, premises: Batch | None = None, trial: int = 0
    ) -> Iterator[None]:
        """Hold the model one update on, and roll it back afterwards. Without premises this is the sham."""
        with self.rolling_back():
            self.step(background, premises, trial)
            yield

    @contextmanager
    def rolling_back(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._snapshot.roll_back()

    def step(self, background: Background, premises: Batch | None, trial: int, update: int = 1) -> None:
        def loss() -> Tensor:
            shared = loss_with_gradient(self.model, background.gradient)
            if premises is None:
                return shared
            dropout = Dropout(*_dropout_key("premises", self._seed, trial, update))
            losses = word_losses(self.model, premises, dropout)
            return shared + losses.share(background.global_target_count, global_pair_count=0)

        if not self._engine.update([loss]):
            raise self._not_finite("the gradient")

    def _not_finite(self, what: str) -> UserError:
        return UserError(
            f"In a trial at step {self._step:,} {what} was not finite, so nothing was recorded for it. "
            "See whether the model's training had diverged; if not, lower trials.learning_rate."
        )


def _dropout_key(rows: str, seed: int, number: int, update: int) -> tuple[int | str, ...]:
    """A trajectory's first update has the masks of a single one."""
    return (rows, seed, number) if update == 1 else (rows, seed, number, "update", update)

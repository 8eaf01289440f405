"""One trial: update on premises plus a background, score, roll back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from analysis.schema import KINDS
from dsprobe.corpus.batches import Batch
from dsprobe.engine.state import Snapshot, TrainingState, load_state
from dsprobe.engine.update import Engine, gradient, loss_with_gradient
from dsprobe.errors import UserError
from dsprobe.facts.cloze import Cloze
from dsprobe.intervene.plan import Trial
from dsprobe.model.cloze import Scores, cloze_batch, score
from dsprobe.model.dropout import Dropout
from dsprobe.model.loss import batch_losses

# Fixed, because dropout masks follow the split and a setting for memory must not change a result.
_BACKGROUND_ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class Background:
    """The rows that all arms share. The gradient is a sum over rows, so theirs is computed once."""

    gradient: list[Tensor]
    global_target_count: int


@dataclass(frozen=True)
class TrialScores:
    """Each has a row for every hypothesis kind and, within it, every item of the trial."""

    prior: Scores
    sham: Scores
    posteriors: dict[str, Scores]  # by premise kind


class Probe:
    """An engine held at one checkpoint. It is back at that checkpoint after every method."""

    def __init__(
        self, engine: Engine, state: TrainingState, clozes: Sequence[Mapping[str, Cloze]], seed: int
    ) -> None:
        load_state(engine, state)
        self._engine, self._snapshot, self._step = engine, Snapshot(engine), state.step
        self._clozes, self._seed = clozes, seed

    def background(self, number: int, rows: Batch, nominal_premises: int) -> Background:
        # The same denominator in every arm, or the sham would not be the same update less the premises.
        global_target_count = rows.target_count + nominal_premises

        def share(index: int, part: Batch) -> Tensor:
            dropout = Dropout("background", self._seed, number, index)
            return batch_losses(self._engine.model, part, dropout).share(global_target_count, len(rows))

        shares = (
            partial(share, index, part) for index, part in enumerate(rows.split(_BACKGROUND_ROWS_AT_ONCE))
        )
        return Background(gradient(self._engine.model, shares), global_target_count)

    def run(self, trials: Sequence[Trial], background: Background) -> Iterator[TrialScores]:
        """The trials of one background, which also share their sham update."""
        with self._updated(background, premises=None):
            shams = [self._score(trial) for trial in trials]
        for trial, sham in zip(trials, shams, strict=True):
            posteriors = {}
            for kind in KINDS:
                with self._updated(background, premises=(trial, kind)):
                    posteriors[kind] = self._score(trial)
            yield TrialScores(self._score(trial), sham, posteriors)

    def _score(self, trial: Trial) -> Scores:
        """Always the trial's own prompts as one batch, so that rounding cancels in every difference."""
        scores = score(
            self._engine.model, [self._clozes[item][kind] for kind in KINDS for item in trial.items]
        )
        if not np.isfinite(scores.logp).all():
            raise self._not_finite("a score")
        return scores

    @contextmanager
    def _updated(self, background: Background, premises: tuple[Trial, str] | None) -> Iterator[None]:
        model = self._engine.model

        def loss() -> Tensor:
            shared = loss_with_gradient(model, background.gradient)
            if premises is None:
                return shared
            trial, kind = premises
            rows = cloze_batch([self._clozes[item][kind] for item in trial.items])
            losses = batch_losses(model, rows, Dropout("premises", self._seed, trial.number))
            return shared + losses.share(background.global_target_count, global_pair_count=0)

        try:
            if not self._engine.update([loss]):
                raise self._not_finite("the gradient")
            yield
        finally:
            self._snapshot.roll_back()

    def _not_finite(self, what: str) -> UserError:
        return UserError(
            f"In a trial at step {self._step:,} {what} was not finite, so nothing was recorded for it. "
            "See in metrics.jsonl whether the run had diverged; if not, lower trials.learning_rate."
        )

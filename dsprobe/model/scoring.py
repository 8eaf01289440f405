"""Cloze statements as rows to learn from and to score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from dsprobe.facts.cloze import Cloze, ClozeEncoder
from dsprobe.model.encoder import to_device
from dsprobe.model.logits import word_logits
from dsprobe.model.rows import Rows, padded
from dsprobe.objectives.batches import NO_LABEL, Batch


def premise_batch(clozes: Sequence[Cloze], encoder: ClozeEncoder) -> Batch:
    """One row for each statement, with a loss on its object alone and no sentence order."""
    rows = _rows(
        [each.tokens if encoder.is_causal else _masked(each, each.start, encoder) for each in clozes], encoder
    )
    labels = np.full_like(rows.tokens, NO_LABEL)
    shift = int(encoder.is_causal)
    for row, each in zip(labels, clozes, strict=True):
        row[each.start - shift : each.end - shift] = each.tokens[each.start : each.end]
    return Batch(rows.tokens, rows.segments, rows.lengths, labels, np.full(len(clozes), NO_LABEL))


@dataclass(frozen=True)
class ScoringBatch:
    """Each distinct prompt once. An object's pieces are asked left to right, each given those before it."""

    prompts: Rows
    is_read: np.ndarray
    # For each piece: the prompt that asks for it, its token, and the statement that it is part of.
    prompt: np.ndarray
    token: np.ndarray
    statement: np.ndarray

    @classmethod
    def of(cls, clozes: Sequence[Cloze], encoder: ClozeEncoder) -> Self:
        prompts: dict[tuple[tuple[int, ...], int], int] = {}
        pieces = []
        for number, cloze in enumerate(clozes):
            for place in range(cloze.start, cloze.end):
                key = (
                    (cloze.tokens[:place], place - 1)
                    if encoder.is_causal
                    else (_masked(cloze, place, encoder), place)
                )
                pieces.append((prompts.setdefault(key, len(prompts)), cloze.tokens[place], number))
        rows = _rows([tokens for tokens, _ in prompts], encoder)
        is_read = np.arange(rows.tokens.shape[1]) == np.array([place for _, place in prompts])[:, None]
        return cls(rows, is_read, *np.array(pieces).T)


@dataclass(frozen=True)
class Scores:
    """One for each statement."""

    logp: np.ndarray
    rank: np.ndarray  # NaN for an object of several pieces


@torch.no_grad()
def score(model: Any, batch: ScoringBatch) -> Scores:
    """Log-probability and rank in the whole vocabulary, without dropout. Ties take the mid-rank."""
    logits = word_logits(model, batch.prompts, batch.is_read)
    prompt, token = (to_device(each, model.device) for each in (batch.prompt, batch.token))
    chosen = logits[prompt, token]
    logp = chosen.double() - logits.logsumexp(dim=1)[prompt].double()
    # Signs count each token above as 1, each below as -1 and each tie as 0, in one pass.
    balance = logits.index_select(0, prompt).sub_(chosen[:, None]).sign_().sum(dim=1)
    piece_logp, piece_balance = torch.stack([logp, balance.double()]).cpu().numpy()
    rank = np.bincount(batch.statement, (piece_balance + logits.shape[1] + 1) / 2)
    is_one_piece = np.bincount(batch.statement) == 1
    return Scores(np.bincount(batch.statement, piece_logp), np.where(is_one_piece, rank, np.nan))


def _masked(cloze: Cloze, first: int, encoder: ClozeEncoder) -> tuple[int, ...]:
    masks = (encoder.tokenizer.mask_token_id,) * (cloze.end - first)
    return cloze.tokens[:first] + masks + cloze.tokens[cloze.end :]


def _rows(rows: Sequence[Sequence[int]], encoder: ClozeEncoder) -> Rows:
    tokens = padded(rows, encoder.tokenizer.pad_token_id or 0)
    return Rows(tokens, np.zeros_like(tokens), np.array([len(row) for row in rows]))

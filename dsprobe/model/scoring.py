"""Cloze statements as rows to learn from and to score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from dsprobe.facts.cloze import Cloze, Reader
from dsprobe.model.encoder import to_device
from dsprobe.model.logits import word_logits
from dsprobe.model.rows import Rows, padded
from dsprobe.objectives.batches import NO_LABEL, Batch


def premise_batch(clozes: Sequence[Cloze], reader: Reader) -> Batch:
    """One row for each statement, with a loss on its object alone and no sentence order."""
    rows = _rows(
        [each.tokens if reader.is_causal else _masked(each, each.start, reader) for each in clozes], reader
    )
    labels = np.full_like(rows.tokens, NO_LABEL)
    shift = int(reader.is_causal)
    for row, each in zip(labels, clozes, strict=True):
        row[each.start - shift : each.end - shift] = each.tokens[each.start : each.end]
    return Batch(rows.tokens, rows.segments, rows.lengths, labels, np.full(len(clozes), NO_LABEL))


@dataclass(frozen=True)
class Questions:
    """Each distinct prompt once. An object's pieces are asked left to right, each given those before it."""

    prompts: Rows
    is_read: np.ndarray
    # For each piece: the prompt that asks for it, its token, and the statement that it is part of.
    prompt: np.ndarray
    token: np.ndarray
    statement: np.ndarray

    @classmethod
    def of(cls, clozes: Sequence[Cloze], reader: Reader) -> Self:
        prompts: dict[tuple[tuple[int, ...], int], int] = {}
        pieces = []
        for number, cloze in enumerate(clozes):
            for place in range(cloze.start, cloze.end):
                key = (
                    (cloze.tokens[:place], place - 1)
                    if reader.is_causal
                    else (_masked(cloze, place, reader), place)
                )
                pieces.append((prompts.setdefault(key, len(prompts)), cloze.tokens[place], number))
        rows = _rows([tokens for tokens, _ in prompts], reader)
        is_read = np.arange(rows.tokens.shape[1]) == np.array([place for _, place in prompts])[:, None]
        return cls(rows, is_read, *np.array(pieces).T)


@dataclass(frozen=True)
class Scores:
    """One for each statement."""

    logp: np.ndarray
    rank: np.ndarray  # NaN for an object of several pieces


@torch.no_grad()
def score(model: Any, questions: Questions) -> Scores:
    """Log-probability and rank in the whole vocabulary, without dropout. Ties take the mid-rank."""
    logits = word_logits(model, questions.prompts, questions.is_read)
    prompt, token = (to_device(each, model.device) for each in (questions.prompt, questions.token))
    chosen = logits[prompt, token]
    logp = chosen.double() - logits.logsumexp(dim=1)[prompt].double()
    # Signs count each token above as 1, each below as -1 and each tie as 0, in one pass.
    balance = logits.index_select(0, prompt).sub_(chosen[:, None]).sign_().sum(dim=1)
    piece_logp, piece_balance = torch.stack([logp, balance.double()]).cpu().numpy()
    rank = np.bincount(questions.statement, (piece_balance + logits.shape[1] + 1) / 2)
    is_one_piece = np.bincount(questions.statement) == 1
    return Scores(np.bincount(questions.statement, piece_logp), np.where(is_one_piece, rank, np.nan))


def _masked(cloze: Cloze, first: int, reader: Reader) -> tuple[int, ...]:
    masks = (reader.tokenizer.mask_token_id,) * (cloze.end - first)
    return cloze.tokens[:first] + masks + cloze.tokens[cloze.end :]


def _rows(rows: Sequence[Sequence[int]], reader: Reader) -> Rows:
    tokens = padded(rows, reader.tokenizer.pad_token_id or 0)
    return Rows(tokens, np.zeros_like(tokens), np.array([len(row) for row in rows]))

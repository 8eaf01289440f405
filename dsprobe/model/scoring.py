"""The log-probability and the rank that a model gives each statement's object."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsprobe.model.encoder import to_device
from dsprobe.model.logits import word_logits
from dsprobe.model.rows import Rows


@dataclass(frozen=True)
class ScoringBatch:
    """Prompts that ask for objects piece by piece, from left to right. Each distinct prompt is there once."""

    prompts: Rows
    is_read: np.ndarray  # (prompts, width), true at one position of each
    prompt: np.ndarray  # (pieces,): the row that asks for each piece,
    token: np.ndarray  # its token,
    statement: np.ndarray  # and the number of the statement that it is part of


@dataclass(frozen=True)
class Scores:
    logp: np.ndarray  # (statements,), summed over an object's pieces
    rank: np.ndarray  # (statements,), from 1; NaN for an object of several pieces


def score(model: Any, batch: ScoringBatch) -> Scores:
    """Over the whole vocabulary, without dropout. Ties take the mid-rank."""
    return fetch_scores(score_pieces(model, batch), batch)


@torch.no_grad()
def score_pieces(model: Any, batch: ScoringBatch) -> Tensor:
    return read_pieces(word_logits(model, batch.prompts, batch.is_read), batch)


def read_pieces(logits: Tensor, batch: ScoringBatch) -> Tensor:
    """From (prompts, vocabulary), each piece's log-probability and rank: (2, pieces), left on the device."""
    prompt, token = to_device(batch.prompt, logits.device), to_device(batch.token, logits.device)
    chosen = logits[prompt, token]
    logp = chosen.double() - logits.logsumexp(dim=1)[prompt].double()
    # Signs count each token above as 1, each below as -1 and each tie as 0, in one pass.
    above_less_below = logits.index_select(0, prompt).sub_(chosen[:, None]).sign_().sum(dim=1)
    rank = (above_less_below.double() + logits.shape[1] + 1) / 2
    return torch.stack([logp, rank])


def fetch_scores(pieces: Tensor, batch: ScoringBatch) -> Scores:
    piece_logp, piece_rank = pieces.cpu().numpy()
    is_one_piece = np.bincount(batch.statement) == 1
    return Scores(
        logp=np.bincount(batch.statement, weights=piece_logp),
        rank=np.where(is_one_piece, np.bincount(batch.statement, weights=piece_rank), np.nan),
    )

"""Cloze prompts as rows to learn from and to score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import BertForPreTraining

from dsprobe.corpus.batches import NO_LABEL, Batch
from dsprobe.facts.cloze import Cloze
from dsprobe.model.encoder import encode, to_device


@dataclass(frozen=True)
class Scores:
    """Each is (prompts, 2): the correct object, then the control."""

    logp: np.ndarray
    rank: np.ndarray


def cloze_batch(clozes: Sequence[Cloze]) -> Batch:
    """One row for each prompt, with the correct object as its only target and no sentence order."""
    lengths = np.array([len(cloze.tokens) for cloze in clozes])
    tokens = np.zeros((len(clozes), lengths.max()), np.int64)
    labels = np.full_like(tokens, NO_LABEL)
    for row, cloze in enumerate(clozes):
        tokens[row, : len(cloze.tokens)] = cloze.tokens
        labels[row, cloze.position] = cloze.correct
    return Batch(tokens, np.zeros_like(tokens), labels, lengths, np.full(len(clozes), NO_LABEL))


@torch.no_grad()
def score(model: BertForPreTraining, clozes: Sequence[Cloze]) -> Scores:
    """Log-probability and rank in the whole vocabulary, without dropout. Ties take the mid-rank."""
    batch = cloze_batch(clozes)
    logits = model.cls.predictions(encode(model.bert, batch, batch.labels != NO_LABEL))
    objects = to_device(np.array([(cloze.correct, cloze.control) for cloze in clozes]), model.device)
    chosen = logits.gather(1, objects)
    logp = chosen.double() - logits.logsumexp(dim=1, keepdim=True).double()
    # Signs count each token above as 1, each below as -1 and each tie as 0, in one pass.
    balance = torch.stack([(logits - column[:, None]).sign_().sum(dim=1) for column in chosen.T], dim=1)
    return Scores(logp.cpu().numpy(), (balance.double().cpu().numpy() + logits.shape[1] + 1) / 2)

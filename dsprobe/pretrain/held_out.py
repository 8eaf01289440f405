"""Losses on documents that are never trained on."""

from typing import Any

import numpy as np
import torch

from dsprobe.model.encoder import to_device
from dsprobe.objectives.batches import NO_LABEL, Batch
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runtime.ranks import Ranks


@torch.no_grad()
def held_out_metrics(
    model: Any, sampler: BatchSampler, rows: int, micro_batch: int, ranks: Ranks
) -> dict[str, float]:
    """Every rank has to call it. Targets left in view flatter the MLM loss, so `[MASK]` has its own too."""
    objective, batch = sampler.objective, sampler.held_out_batch(rows)
    if batch is None:
        return {}
    sums = torch.zeros(4, dtype=torch.float64, device=model.device)
    for part in batch.split(micro_batch)[ranks.rank :: ranks.count]:
        losses = objective.text_losses(model, part)
        is_hidden = to_device(_is_hidden(sampler, part)[part.labels != NO_LABEL], model.device)
        values = (losses.words, losses.words[is_hidden], losses.orders, losses.is_order_right)
        sums += torch.stack([value.sum(dtype=torch.float64) for value in values])
    unigram_losses = _unigram_losses(sampler, batch)
    hidden_count = max(len(unigram_losses), 1)
    words, hidden, sop, sop_correct = ranks.sum(sums).tolist()

    metrics = {f"held_out_{objective.loss_name}": words / max(batch.target_count, 1)}
    if not objective.is_causal:
        metrics["held_out_mask_loss"] = hidden / hidden_count
    metrics["held_out_unigram_loss"] = float(unigram_losses.sum()) / hidden_count
    if objective.has_order:
        metrics |= {"held_out_sop_loss": sop / len(batch), "held_out_sop_accuracy": sop_correct / len(batch)}
    return metrics


def _is_hidden(sampler: BatchSampler, batch: Batch) -> np.ndarray:
    """(rows, width): the targets that the model has no view of."""
    if sampler.objective.is_causal:
        return batch.labels != NO_LABEL
    return batch.tokens == sampler.corpus.vocabulary.mask


def _unigram_losses(sampler: BatchSampler, batch: Batch) -> np.ndarray:
    """What the training text's token frequencies (plus one) score at the hidden targets."""
    counts = sampler.corpus.spans.training_token_counts + 1
    return -np.log(counts[batch.labels[_is_hidden(sampler, batch)]] / counts.sum())

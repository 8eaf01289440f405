"""Losses on documents that are never trained on."""

import numpy as np
import torch
from transformers import BertForPreTraining

from dsprobe.corpus.corpus import Corpus
from dsprobe.model.encoder import to_device
from dsprobe.objectives.batches import NO_LABEL, Batch
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runtime.ranks import Ranks


@torch.no_grad()
def held_out_metrics(
    model: BertForPreTraining, sampler: BatchSampler, rows: int, micro_batch: int, ranks: Ranks
) -> dict[str, float]:
    """Every rank has to call it. Targets left in view flatter the MLM loss, so `[MASK]` has its own too."""
    corpus, batch = sampler.corpus, sampler.held_out_batch(rows)
    if batch is None:
        return {}
    sums = torch.zeros(4, dtype=torch.float64, device=model.device)
    for part in batch.split(micro_batch)[ranks.rank :: ranks.count]:
        losses = sampler.objective.text_losses(model, part)
        at_mask = to_device(part.tokens[part.labels != NO_LABEL] == corpus.vocabulary.mask, model.device)
        values = (losses.words, losses.words[at_mask], losses.orders, losses.is_order_right)
        sums += torch.stack([value.sum(dtype=torch.float64) for value in values])
    unigram_losses = _unigram_losses(corpus, batch)
    masks = max(len(unigram_losses), 1)
    mlm, mask, sop, sop_correct = ranks.sum(sums).tolist()
    return {
        "held_out_mlm_loss": mlm / max(batch.target_count, 1),
        "held_out_mask_loss": mask / masks,
        "held_out_unigram_loss": float(unigram_losses.sum()) / masks,
        "held_out_sop_loss": sop / len(batch),
        "held_out_sop_accuracy": sop_correct / len(batch),
    }


def _unigram_losses(corpus: Corpus, batch: Batch) -> np.ndarray:
    """What the training text's token frequencies (plus one) score at the same `[MASK]`s."""
    counts = corpus.spans.training_token_counts + 1
    return -np.log(counts[batch.labels[batch.tokens == corpus.vocabulary.mask]] / counts.sum())

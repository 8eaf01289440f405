"""Masked words and sentence order, as dsprobe pre-trains BERT."""

from typing import Any

import numpy as np
from transformers import AutoModelForPreTraining, PreTrainedTokenizerBase

from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.tokenizer import load_tokenizer
from dsprobe.model.dropout import Dropout
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.losses import Losses, word_and_order_losses
from dsprobe.objectives.masked import MaskedObjective
from dsprobe.objectives.masks import mask_whole_words
from dsprobe.objectives.text_rows import make_pairs


class PairsObjective(MaskedObjective):
    """Only its text differs from a masked model's. A premise is one sentence, and has no order to learn."""

    name = "pairs"
    model_class = AutoModelForPreTraining
    has_order = True

    def open_tokenizer(self, name: str) -> PreTrainedTokenizerBase:
        return load_tokenizer(name)

    def text_batch(self, corpus: Corpus, spans: np.ndarray, random: np.random.Generator) -> Batch:
        text, is_swapped = make_pairs(corpus, spans, random)
        rows, labels = mask_whole_words(text, corpus.vocabulary, corpus.mask_rate, random)
        return Batch(rows.tokens, rows.segments, rows.lengths, labels, is_swapped.astype(np.int64))

    def text_losses(self, model: Any, batch: Batch, dropout: Dropout | None = None) -> Losses:
        return word_and_order_losses(model, batch, dropout)


PAIRS = PairsObjective()

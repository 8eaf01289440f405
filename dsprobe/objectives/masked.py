"""Masked words, in plain passages."""

import numpy as np
from transformers import AutoModelForMaskedLM, PreTrainedTokenizerBase

from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.tokenizer import load_tokenizer
from dsprobe.facts.cloze import Cloze
from dsprobe.objectives.batches import Batch, without_order
from dsprobe.objectives.masks import mask_whole_words
from dsprobe.objectives.objective import Objective, Prompt
from dsprobe.objectives.text_rows import make_passages


class MaskedObjective(Objective):
    name = "masked"
    model_class = AutoModelForMaskedLM
    is_causal = False

    def open_tokenizer(self, name: str) -> PreTrainedTokenizerBase:
        return load_tokenizer(name, roles=["mask"])

    def text_batch(self, corpus: Corpus, spans: np.ndarray, random: np.random.Generator) -> Batch:
        text = make_passages(corpus, spans, corpus.vocabulary.opening, corpus.vocabulary.closing)
        rows, labels = mask_whole_words(text, corpus.vocabulary, corpus.mask_rate, random)
        return without_order(rows, labels)

    def premise_prompt(self, cloze: Cloze, tokenizer: PreTrainedTokenizerBase) -> Prompt:
        return self.piece_prompt(cloze, cloze.start, tokenizer)

    def piece_prompt(self, cloze: Cloze, place: int, tokenizer: PreTrainedTokenizerBase) -> Prompt:
        masks = (tokenizer.mask_token_id,) * (cloze.end - place)
        return Prompt(cloze.tokens[:place] + masks + cloze.tokens[cloze.end :], place)


MASKED = MaskedObjective()

"""The next token, which is predicted from the position before it."""

import numpy as np
from transformers import AutoModelForCausalLM, PreTrainedTokenizerBase

from dsprobe.corpus.corpus import Corpus
from dsprobe.corpus.tokenizer import open_tokenizer
from dsprobe.facts.cloze import Cloze
from dsprobe.facts.wording import OBJECT, SUBJECT
from dsprobe.objectives.batches import NO_LABEL, Batch, without_order
from dsprobe.objectives.objective import Objective, Prompt
from dsprobe.objectives.text_rows import make_passages


class CausalObjective(Objective):
    name = "causal"
    model_class = AutoModelForCausalLM
    is_causal = True

    def open_tokenizer(self, name: str) -> PreTrainedTokenizerBase:
        return open_tokenizer(name)

    def text_batch(self, corpus: Corpus, spans: np.ndarray, random: np.random.Generator) -> Batch:
        # A passage is not the end of its document, so it gets no end-of-text token to predict.
        text = make_passages(corpus, spans, corpus.vocabulary.opening, closing=[])
        has_next = np.arange(1, corpus.length + 1) < text.lengths[:, None]
        return without_order(text, np.where(has_next, np.roll(text.tokens, -1, axis=1), NO_LABEL))

    def premise_prompt(self, cloze: Cloze, tokenizer: PreTrainedTokenizerBase) -> Prompt:
        return Prompt(cloze.tokens, cloze.start - 1)

    def piece_prompt(self, cloze: Cloze, place: int, tokenizer: PreTrainedTokenizerBase) -> Prompt:
        return Prompt(cloze.tokens[:place], place - 1)

    def wording_fault(self, template: str) -> str | None:
        if template.find(OBJECT) < template.find(SUBJECT):
            return "a causal model has to read the subject before the object"
        return None


CAUSAL = CausalObjective()

"""A token store, cut into the spans that fill one row each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformers import PreTrainedTokenizerBase

from dsprobe.corpus.spans import Spans, ensure_spans
from dsprobe.corpus.store import TOKENIZER, TokenStore
from dsprobe.corpus.tokenizer import Vocabulary, open_tokenizer
from dsprobe.settings.recipe import Recipe


@dataclass(frozen=True)
class Corpus:
    store: TokenStore
    tokenizer: PreTrainedTokenizerBase
    vocabulary: Vocabulary
    spans: Spans
    length: int  # of a row, in tokens
    mask_rate: float

    @classmethod
    def open(cls, folder: Path, recipe: Recipe) -> Self:
        """The first use of a row length and a held-out share writes its spans into the store."""
        store = TokenStore.open(folder)
        tokenizer = open_tokenizer(str(folder / TOKENIZER))
        length = recipe.training.length
        spans = ensure_spans(store, length, recipe.corpus.held_out, len(tokenizer))
        return cls(store, tokenizer, Vocabulary.of(tokenizer), spans, length, recipe.training.mask_rate)

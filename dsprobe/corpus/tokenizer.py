"""A run's tokenizer: a published one, or a vocabulary counted from the corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerBase

from dsprobe.inputs.hub import open_pretrained
from dsprobe.runtime.errors import UserError

_MOST_WORDS = 30_000
_TOKENIZER_FIX = "Name a hub model or a folder with a tokenizer.json, as --set model.tokenizer=FOLDER."


@dataclass(frozen=True)
class Vocabulary:
    """What batches need to know of a tokenizer."""

    cls: int  # A causal model's tokenizer lacks these three, and its rows do without them.
    sep: int
    mask: int
    pad: int
    is_special: np.ndarray

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> Self:
        return cls(
            tokenizer.cls_token_id,
            tokenizer.sep_token_id,
            tokenizer.mask_token_id,
            tokenizer.pad_token_id or 0,
            np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids),
        )


def open_tokenizer(name: str, fix: str = _TOKENIZER_FIX) -> PreTrainedTokenizerBase:
    def load(place: str, **options: Any) -> PreTrainedTokenizerBase:
        tokenizer = AutoTokenizer.from_pretrained(place, **options)
        # Given a config.json and no vocabulary, transformers builds a tokenizer of special tokens alone.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"The tokenizer {name} has no vocabulary that dsprobe can use. {fix}")
        return tokenizer

    return open_pretrained(load, name, "tokenizer", fix)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """One that a masked model can use."""
    tokenizer = open_tokenizer(name)
    for role in ("cls", "sep", "mask", "pad"):
        if getattr(tokenizer, f"{role}_token_id") is None:
            raise UserError(
                f"The tokenizer {name} has no {role} token. Set model.tokenizer to one like BERT's."
            )
    return tokenizer


def count_tokenizer(sample: Sequence[str]) -> PreTrainedTokenizerBase:
    """Uncased WordPiece with the commonest words whole and all others spelt out.

    The `tokenizers` trainer breaks ties at random, so it would not give the same vocabulary twice.
    """
    blank = BertTokenizer()
    normalizer, pre_tokenizer = blank.backend_tokenizer.normalizer, blank.backend_tokenizer.pre_tokenizer
    counts = Counter(
        word for text in sample for word, _ in pre_tokenizer.pre_tokenize_str(normalizer.normalize_str(text))
    )
    letters = sorted({letter for word in counts for letter in word})
    words = sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_WORDS]
    special = blank.convert_ids_to_tokens(range(len(blank)))
    pieces = dict.fromkeys([*special, *letters, *(f"##{letter}" for letter in letters), *words])
    return BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})


def plain_backend(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """A copy of the fast tokenizer that neither pads nor truncates, whatever its files say."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend

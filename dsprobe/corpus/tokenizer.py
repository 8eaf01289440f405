"""A run's tokenizer: a published one, or a vocabulary counted from the corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tokenizers import Tokenizer
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerBase

from dsprobe.downloads import require_hub_model
from dsprobe.errors import UserError, first_line

_MOST_WORDS = 30_000


@dataclass(frozen=True)
class Vocabulary:
    """What batches need to know of a tokenizer."""

    cls: int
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
            tokenizer.pad_token_id,
            np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids),
        )


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """From a folder or the hub's cache if it is there, so that only the first use needs a network."""
    path = Path(name).expanduser()
    try:
        tokenizer = _open(str(path), local_files_only=True)
    except UserError:
        if path.exists():
            raise
        require_hub_model(name)
        tokenizer = _open(name, local_files_only=False)
    for role in ("cls", "sep", "mask", "pad"):
        if getattr(tokenizer, f"{role}_token_id") is None:
            raise UserError(
                f"The tokenizer {name} has no {role} token. Set model.tokenizer to one like BERT's."
            )
    return tokenizer


def _open(name: str, local_files_only: bool) -> PreTrainedTokenizerBase:
    fix = "Set model.tokenizer to a hub model, or to a folder with a tokenizer.json."
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            name, local_files_only=local_files_only, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise UserError(f"The tokenizer {name} cannot be opened: {first_line(error)}. {fix}") from error
    # Given a config.json and no vocabulary, transformers builds a tokenizer of special tokens alone.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"The tokenizer {name} has no vocabulary that dsprobe can use. {fix}")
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

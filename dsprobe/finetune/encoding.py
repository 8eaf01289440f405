"""Examples as rows of token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from transformers import PreTrainedTokenizerBase

from dsprobe.corpus.tokenizer import plain_backend
from dsprobe.finetune.examples import Example
from dsprobe.model.rows import Rows, padded

_EXAMPLES_AT_ONCE = 1024


@dataclass(frozen=True)
class Encoded:
    """An example's rows, one for each ending."""

    example: Example
    tokens: list[np.ndarray]
    segments: list[np.ndarray]
    is_truncated: bool

    @property
    def length(self) -> int:
        return max(map(len, self.tokens))


def encode_examples(
    tokenizer: PreTrainedTokenizerBase, examples: Sequence[Example], length: int
) -> list[Encoded]:
    backend = plain_backend(tokenizer)
    backend.encode_special_tokens = True  # A "[SEP]" in the data is text.
    backend.enable_truncation(length, direction="left")  # A context's end is nearest to the question.
    encoded = []
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        chunk = examples[start : start + _EXAMPLES_AT_ONCE]
        all_rows = iter(backend.encode_batch([pair for each in chunk for pair in each.pairs]))
        for example in chunk:
            rows = list(islice(all_rows, len(example.endings)))
            tokens = [np.array(row.ids, np.int32) for row in rows]
            segments = [np.array(row.type_ids, np.int8) for row in rows]
            encoded.append(Encoded(example, tokens, segments, any(row.overflowing for row in rows)))
    return encoded


def as_rows(batch: Sequence[Encoded], pad: int) -> Rows:
    tokens = [row for each in batch for row in each.tokens]
    segments = [row for each in batch for row in each.segments]
    return Rows(padded(tokens, pad), padded(segments), np.array([len(row) for row in tokens]))

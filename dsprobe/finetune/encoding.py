"""Examples as rows of token ids."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    tokens: list[np.ndarray]  # token ids, (row's length,) each
    segments: list[np.ndarray]  # token type ids, of the same shapes
    is_truncated: bool

    @property
    def length(self) -> int:
        """The tokens in its longest row."""
        return max(map(len, self.tokens))


def encode_examples(
    tokenizer: PreTrainedTokenizerBase, examples: Sequence[Example], length: int
) -> list[Encoded]:
    """Tokenize each example's text pairs, with special tokens, into rows of at most `length` tokens."""
    backend = plain_backend(tokenizer)
    backend.encode_special_tokens = True  # A "[SEP]" in the data is text.
    backend.enable_truncation(length, direction="left")  # A context's end is nearest to the question.
    encoded = []
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        chunk = examples[start : start + _EXAMPLES_AT_ONCE]
        chunk_rows = backend.encode_batch([pair for example in chunk for pair in example.pairs])
        first_row = 0
        for example in chunk:
            rows = chunk_rows[first_row : first_row + len(example.endings)]
            first_row += len(rows)
            tokens = [np.array(row.ids, np.int32) for row in rows]
            segments = [np.array(row.type_ids, np.int8) for row in rows]
            encoded.append(Encoded(example, tokens, segments, any(row.overflowing for row in rows)))
    return encoded


def as_rows(batch: Sequence[Encoded], pad: int) -> Rows:
    """Every row of every example, in order, padded with the token `pad` to (rows, longest row)."""
    tokens = [row for each in batch for row in each.tokens]
    segments = [row for each in batch for row in each.segments]
    return Rows(padded(tokens, pad), padded(segments), np.array([len(row) for row in tokens]))

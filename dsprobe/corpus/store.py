"""The token store: a tokenized corpus as flat, memory-mapped arrays."""

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from analysis.store.hashes import require_sealed
from analysis.store.tokens import ArrayLayout, TokenStoreRecord
from dsprobe.corpus.encode import EncodedChunk

RECORD = "store.json"
TOKENIZER = "tokenizer"


@dataclass(frozen=True)
class TokenStore:
    """Sentence `s` is `tokens[sentence_bounds[s]:sentence_bounds[s + 1]]`.

    Document `d` is likewise the sentences from `document_bounds[d]` up to `document_bounds[d + 1]`.
    """

    folder: Path
    record: TokenStoreRecord
    tokens: np.ndarray  # (tokens,)
    word_starts: np.ndarray  # (tokens,), true at each word's first piece
    sentence_bounds: np.ndarray  # (sentences + 1,)
    document_bounds: np.ndarray  # (documents + 1,)
    document_hashes: np.ndarray  # (documents,)

    @classmethod
    def open(cls, folder: Path, thorough: bool = False) -> Self:
        record = TokenStoreRecord.read(folder / RECORD)
        require_sealed(folder, record.files, f"Delete {folder} and prepare the run again.", thorough)
        arrays = {name: _map(folder / f"{name}.bin", layout) for name, layout in record.arrays.items()}
        return cls(folder, record, **arrays)


def _map(path: Path, layout: ArrayLayout) -> np.ndarray:
    return np.asarray(np.memmap(path, layout.dtype, mode="r", shape=layout.length))


def write_arrays(folder: Path, chunks: Iterable[EncodedChunk], vocabulary_size: int) -> dict[str, Any]:
    """Stream the chunks to disk, and return their hash, layout and counts for the store's record."""
    dtypes = {
        "tokens": "<u2" if vocabulary_size <= 2**16 else "<u4",
        "word_starts": "|b1",
        "sentence_bounds": "<i8",
        "document_bounds": "<i8",
        "document_hashes": "<u8",
    }
    lengths = dict.fromkeys(dtypes, 0)
    digests = {name: hashlib.sha256() for name in dtypes}
    too_short = unknown_sentences = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in dtypes}

        def append(name: str, values: np.ndarray) -> None:
            data = values.astype(dtypes[name]).tobytes()
            files[name].write(data)
            digests[name].update(data)
            lengths[name] += len(values)

        append("sentence_bounds", np.zeros(1))
        append("document_bounds", np.zeros(1))
        for chunk in chunks:
            append("document_bounds", lengths["sentence_bounds"] - 1 + chunk.document_lengths.cumsum())
            append("document_hashes", chunk.document_hashes)
            append("sentence_bounds", lengths["tokens"] + chunk.sentence_lengths.cumsum())
            append("tokens", chunk.tokens)
            append("word_starts", chunk.word_starts)
            too_short += int((chunk.document_lengths < 2).sum())
            unknown_sentences += chunk.unknown_sentences
    return {
        "sha256": hashlib.sha256(b"".join(digest.digest() for digest in digests.values())).hexdigest(),
        "arrays": {name: {"dtype": dtypes[name], "length": lengths[name]} for name in dtypes},
        "counts": {
            "documents": lengths["document_hashes"],
            "sentences": lengths["sentence_bounds"] - 1,
            "tokens": lengths["tokens"],
            "documents_too_short": too_short,
            "sentences_without_known_words": unknown_sentences,
        },
    }

"""Documents to token arrays, on every core. Workers import this module, so it stays light."""

import hashlib
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from nltk.tokenize.punkt import PunktSentenceTokenizer
from tokenizers import Tokenizer

from dsprobe.corpus.sentences import split_sentences
from dsprobe.runtime.devices import usable_cores

CHUNK_CHARACTERS = 500_000


@dataclass(frozen=True)
class EncodedChunk:
    """Consecutive documents as flat arrays."""

    tokens: np.ndarray  # (tokens,) ids
    word_starts: np.ndarray  # (tokens,) whether each is the first piece of a word
    sentence_lengths: np.ndarray  # (sentences,) in tokens
    document_lengths: np.ndarray  # (documents,) in sentences
    document_hashes: np.ndarray  # (documents,) of the text, whatever its spacing
    unknown_sentences: int  # left out, since the tokenizer knows no word of them


@dataclass(frozen=True)
class Encoder:
    """Splits documents into sentences and tokenizes them. Each worker gets a copy."""

    splitter: PunktSentenceTokenizer
    tokenizer: Tokenizer
    special_ids: frozenset[int]

    def __call__(self, documents: list[str]) -> EncodedChunk:
        # A "[SEP]" in the corpus is text. The flag does not survive the trip to a worker.
        self.tokenizer.encode_special_tokens = True
        tokens: list[int] = []
        word_starts: list[bool] = []
        sentence_lengths, document_lengths, hashes = [], [], []
        unknown_sentences = 0
        for document in documents:
            # A byte-level tokenizer has to see the space between two sentences.
            texts = split_sentences(self.splitter, document)
            texts[1:] = [f" {text}" for text in texts[1:]]
            sentences = self.tokenizer.encode_batch(texts, add_special_tokens=False)
            # A sentence with no known word has nothing to predict.
            kept = [sentence for sentence in sentences if not self.special_ids.issuperset(sentence.ids)]
            unknown_sentences += len(sentences) - len(kept)
            for sentence in kept:
                tokens += sentence.ids
                word_starts += _word_starts(sentence.word_ids)
                sentence_lengths.append(len(sentence))
            document_lengths.append(len(kept))
            hashes.append(hashlib.blake2b(" ".join(document.split()).encode(), digest_size=8).digest())
        return EncodedChunk(
            np.array(tokens, np.int64),
            np.array(word_starts, bool),
            np.array(sentence_lengths, np.int64),
            np.array(document_lengths, np.int64),
            np.frombuffer(b"".join(hashes), "<u8"),
            unknown_sentences,
        )


def _word_starts(word_ids: list[int]) -> list[bool]:
    """For each token, whether it belongs to another word than the token before it."""
    return [word != previous for previous, word in itertools.pairwise([-1, *word_ids])]


def encode_documents(encoder: Encoder, documents: Iterable[str]) -> Iterator[EncodedChunk]:
    """Chunks in the documents' order, with only a few in memory at once."""
    chunks = _chunked(documents)
    opening = list(itertools.islice(chunks, 4))
    workers = usable_cores()
    if len(opening) < 4 or workers == 1:  # Not worth starting workers for.
        yield from map(encoder, itertools.chain(opening, chunks))
        return
    # Forking a process that has run torch's or the tokenizer's threads can hang.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, _start_worker, (encoder,)) as pool:
        pending: deque[Future[EncodedChunk]] = deque()
        for chunk in itertools.chain(opening, chunks):
            with _without_main_module():
                pending.append(pool.submit(_encode_in_worker, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def _without_main_module() -> Iterator[None]:
    """A worker that starts would otherwise run the user's script again from its top."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _chunked(documents: Iterable[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for document in documents:
        chunk.append(document)
        size += len(document) + 1
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


_worker_encoder: Encoder


def _start_worker(encoder: Encoder) -> None:
    global _worker_encoder
    _worker_encoder = encoder
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever after their parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _encode_in_worker(documents: list[str]) -> EncodedChunk:
    return _worker_encoder(documents)

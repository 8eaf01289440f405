"""How often each item's words occur in the corpus and share a sentence, in one pass over the token store."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from transformers import PreTrainedTokenizerBase

from analysis.store.columns import COUNTED_PAIRS, COUNTED_WORDS
from analysis.store.spreadsheet import write_csv
from dsprobe.corpus.store import TokenStore
from dsprobe.facts.items import Item
from dsprobe.runtime.console import progress

_SENTENCES_AT_ONCE = 200_000


def write_cooccurrence(
    path: Path, items: Sequence[Item], store: TokenStore, tokenizer: PreTrainedTokenizerBase
) -> None:
    words = sorted({getattr(item, role) for item in items for role in COUNTED_WORDS})
    index = {word: number for number, word in enumerate(words)}
    occurrences, shared = _count(store, [_spellings(word, tokenizer) for word in words])
    rows = []
    for number, item in enumerate(items):
        at = {role: index[getattr(item, role)] for role in COUNTED_WORDS}
        together = (shared[at[first], at[second]] for first, second in COUNTED_PAIRS)
        rows.append([number, *(occurrences[place] for place in at.values()), *together])
    pairs = [f"{first}_with_{second}" for first, second in COUNTED_PAIRS]
    write_csv(path, ["item", *(f"{role}_count" for role in COUNTED_WORDS), *pairs], rows)


def _spellings(word: str, tokenizer: PreTrainedTokenizerBase) -> set[tuple[int, ...]]:
    """A cased or byte-level tokenizer has other pieces for a word that opens a sentence."""
    forms = [space + form for form in (word, word[:1].upper() + word[1:]) for space in ("", " ")]
    encoded = tokenizer(forms, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    return {tuple(pieces) for pieces in encoded if tokenizer.unk_token_id not in pieces}


def _count(store: TokenStore, words: Sequence[set[tuple[int, ...]]]) -> tuple[np.ndarray, sparse.csr_array]:
    """Each word's occurrences, and for each two words the sentences that hold both."""
    occurrences, shared = np.zeros(len(words), np.int64), sparse.csr_array((len(words),) * 2, dtype=np.int64)
    sentences = len(store.sentence_bounds) - 1
    with progress("Counting co-occurrence", sentences) as advance:
        for first in range(0, sentences, _SENTENCES_AT_ONCE):
            bounds = store.sentence_bounds[first : first + _SENTENCES_AT_ONCE + 1]
            hits = np.concatenate([np.empty((2, 0), int), *_find(store, bounds, words)], axis=1)
            counts = sparse.csr_array((np.ones(hits.shape[1], np.int64), hits), (len(bounds), len(words)))
            occurrences += counts.sum(axis=0)
            shared += counts.sign().T @ counts.sign()
            advance(len(bounds) - 1, "")
    return occurrences, shared


def _find(
    store: TokenStore, bounds: np.ndarray, words: Sequence[set[tuple[int, ...]]]
) -> Iterator[np.ndarray]:
    """(sentence, word) for each whole-word occurrence: "bird" is not in "birdcage"."""
    tokens = store.tokens[bounds[0] : bounds[-1]]
    is_start = np.append(store.word_starts[bounds[0] : bounds[-1]], True)
    openings = [pieces[0] for spellings in words for pieces in spellings]
    places = np.flatnonzero(np.isin(tokens, openings, kind="table") & is_start[:-1])
    places = places[tokens[places].argsort(kind="stable")]
    opening, sentence = (
        tokens[places].astype(int),
        np.searchsorted(bounds - bounds[0], places, side="right") - 1,
    )
    for number, spellings in enumerate(words):
        for pieces in spellings:
            found = np.arange(*np.searchsorted(opening, np.array([pieces[0], pieces[0] + 1])))
            found = found[places[found] + len(pieces) <= bounds[sentence[found] + 1] - bounds[0]]
            for offset, piece in enumerate(pieces[1:], start=1):
                found = found[tokens[places[found] + offset] == piece]
            found = found[is_start[places[found] + len(pieces)]]
            yield np.stack([sentence[found], np.full(len(found), number)])

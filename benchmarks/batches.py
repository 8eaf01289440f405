"""Making a batch of 256 rows. The collator only masks; dsprobe also draws the rows and pairs them."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from transformers import DataCollatorForLanguageModeling

from benchmarks.bench import Bench, Round, seconds_each


@contextmanager
def ours(bench: Bench) -> Iterator[Callable[[], Round]]:
    batches = bench.batches()
    yield lambda: {"seconds": seconds_each(lambda: next(batches), 50)}


@contextmanager
def collator(bench: Bench) -> Iterator[Callable[[], Round]]:
    corpus = bench.corpus()
    spans = corpus.store.sentence_bounds[corpus.spans.training[: bench.rows]]
    texts = itertools.cycle(corpus.tokenizer.decode(corpus.store.tokens[a:b].tolist()) for a, b in spans)
    options = {"truncation": True, "padding": "max_length", "max_length": corpus.length}
    rows = [
        corpus.tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True, **options)
        for text in itertools.islice(texts, bench.rows)
    ]
    with warnings.catch_warnings(action="ignore"):  # That it drops the 80/10/10 rule.
        collate = DataCollatorForLanguageModeling(corpus.tokenizer, whole_word_mask=True)
    yield lambda: {"seconds": seconds_each(lambda: collate(rows), 5)}

"""Making a token store once, and reusing it from then on."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nltk.tokenize.punkt import PunktSentenceTokenizer
from transformers import PreTrainedTokenizerBase

from analysis.store.atomic import replacing
from analysis.store.hashes import json_sha256, seal
from analysis.store.tokens import TokenStoreRecord
from dsprobe.corpus.encode import Encoder, encode_documents
from dsprobe.corpus.sentences import english_splitter, train_splitter
from dsprobe.corpus.sources import Source, sample_text
from dsprobe.corpus.store import RECORD, TOKENIZER, TokenStore, write_arrays
from dsprobe.corpus.tokenizer import plain_backend
from dsprobe.runtime.console import Advance, progress, say
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import CorpusSettings
from dsprobe.settings.stored import as_stored


def make_store(
    folder: Path,
    sources: Sequence[Source],
    settings: CorpusSettings,
    tokenizer: PreTrainedTokenizerBase,
    reusable_stores: Iterable[Path],
) -> None:
    """Tokenize the sources into `folder`, or link to the files of a store that was made from the same."""
    stores = list(_readable_stores(reusable_stores))
    known = [identity for store in stores for identity in store.record.sources]
    identities = [source.identity(known) for source in sources]
    inputs = json_sha256(
        {
            "sources": [identity["content"] for identity in identities],
            "settings": as_stored(settings, without={"sources", "held_out"}),
            "tokenizer": plain_backend(tokenizer).to_str(),
        }
    )
    same = next((store for store in stores if store.record.inputs_sha256 == inputs), None)
    if same is None:
        _build(folder, sources, settings, tokenizer, {"inputs_sha256": inputs, "sources": identities})
    elif same.folder.resolve() != folder.resolve():
        say(f"Reusing the token store in {same.folder}")
        with replacing(folder) as draft:
            shutil.copytree(same.folder, draft, copy_function=_link, ignore=shutil.ignore_patterns(".*"))


def _readable_stores(folders: Iterable[Path]) -> Iterator[TokenStore]:
    for folder in folders:
        with suppress(UserError, OSError):
            yield TokenStore.open(folder)


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _build(
    folder: Path,
    sources: Sequence[Source],
    settings: CorpusSettings,
    tokenizer: PreTrainedTokenizerBase,
    provenance: dict[str, Any],
) -> None:
    encoder = Encoder(
        _splitter(sources, settings), plain_backend(tokenizer), frozenset(tokenizer.all_special_ids)
    )
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    with replacing(folder) as draft, progress("Tokenizing", total) as advance:
        draft.mkdir()
        chunks = encode_documents(encoder, _documents(sources, settings, advance))
        written = write_arrays(draft, chunks, len(tokenizer))
        counts = written["counts"]
        if counts["documents"] == counts["documents_too_short"]:
            raise UserError(
                f"The corpus is empty for pre-training: none of its {counts['documents']:,} documents has "
                "the two sentences that a pair needs. Give longer documents, or for text files "
                "choose what a document is with --set corpus.documents=blank_lines, lines or files."
            )
        tokenizer.save_pretrained(draft / TOKENIZER)
        TokenStoreRecord(**provenance, **written, files=seal(draft)).write(draft / RECORD)


def _splitter(sources: Sequence[Source], settings: CorpusSettings) -> PunktSentenceTokenizer:
    if settings.sentences == "english":
        return english_splitter()
    return train_splitter(sample_text(sources, settings))


def _documents(sources: Sequence[Source], settings: CorpusSettings, advance: Advance) -> Iterator[str]:
    count = 0
    for source in sources:
        previous = 0
        for text, position in source.documents(settings):
            count += 1
            advance(position - previous, f"{count:,} documents")
            previous = position
            yield text

"""Sentence splitting with NLTK's Punkt."""

import re
from collections.abc import Sequence

from nltk.tokenize.punkt import PunktSentenceTokenizer, PunktTokenizer, PunktTrainer

from dsprobe.inputs.downloads import with_nltk_data

_BLANK_LINE = re.compile(r"\n\s*\n")


def english_splitter() -> PunktSentenceTokenizer:
    fix = "Point NLTK_DATA at a copy, or train Punkt on the corpus with --set corpus.sentences=trained."
    return with_nltk_data("punkt_tab", lambda: PunktTokenizer("english"), fix)


def train_splitter(sample: Sequence[str]) -> PunktSentenceTokenizer:
    trainer = PunktTrainer()
    try:
        trainer.train("\n\n".join(sample))
    except (ValueError, ZeroDivisionError):
        # Its likelihood ratios are undefined on a handful of words, which hold nothing to learn anyway.
        return PunktSentenceTokenizer()
    return PunktSentenceTokenizer(trainer.get_params())


def split_sentences(splitter: PunktSentenceTokenizer, document: str) -> list[str]:
    """A blank line always ends a sentence. A single newline does not, since books are hard-wrapped."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in _BLANK_LINE.split(document))
    return [sentence for paragraph in paragraphs for sentence in splitter.tokenize(paragraph)]

"""What WordNet knows of nouns: their siblings, classes, parts and wholes."""

import warnings
from collections.abc import Iterable
from typing import Any

from nltk.corpus import wordnet

from dsprobe.downloads import with_nltk_data
from dsprobe.facts.items import HAS_A, IS_A, PART_OF

Synset = Any


def load() -> None:
    fix = (
        "Run `python -m nltk.downloader wordnet` where there is a network, and point NLTK_DATA at the result."
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multilingual functions")
        with_nltk_data("wordnet", lambda: wordnet.ensure_loaded(), fix)


def siblings(member: str, category: str) -> set[tuple[str, str]]:
    """(word, synset) for the other children of the class's parents.

    The class is taken in its first sense that the member falls under: a canoe's "craft" is no trade.
    """
    senses, above_member = _senses(category), _with_ancestors(_senses(member))
    if not senses:
        return set()
    sense = next((sense for sense in senses if sense in above_member), senses[0])
    sisters = {sister for parent in sense.hypernyms() for sister in parent.hyponyms()} - {sense}
    return {(word, sister.name()) for sister in sisters for word in _words([sister])}


def own_objects(synset: str, relation: str) -> set[str]:
    """The parts of one sense, or the wholes that it is part of."""
    return _parts_or_wholes([wordnet.synset(synset)], relation)


def true_of(subject: str, relation: str) -> set[str]:
    """Every object that holds of any sense of the subject, by inheritance too."""
    synsets = _with_ancestors(_senses(subject))
    return _words(synsets) if relation == IS_A else _parts_or_wholes(synsets, relation)


def _parts_or_wholes(synsets: Iterable[Synset], relation: str) -> set[str]:
    if relation == HAS_A:
        return _words(part for synset in synsets for part in synset.part_meronyms())
    if relation == PART_OF:
        return _words(whole for synset in synsets for whole in synset.part_holonyms())
    return set()


def _senses(word: str) -> list[Synset]:
    return wordnet.synsets(word.replace(" ", "_"), "n")


def _with_ancestors(synsets: Iterable[Synset]) -> set[Synset]:
    return {ancestor for synset in synsets for path in synset.hypernym_paths() for ancestor in path}


def _words(synsets: Iterable[Synset]) -> set[str]:
    """Common nouns only: "a Paris" is no control."""
    return {name.replace("_", " ") for synset in synsets for name in synset.lemma_names() if name.islower()}

"""A small generated world of real words: its facts, and a corpus that talks about them."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml

from analysis.atomic import replacing
from dsprobe.facts.items import IS_A, Fact, FactSet, Triple
from dsprobe.facts.wording import agreeing, opening_for, sentence

T = TypeVar("T")

_DOCUMENTS = 6000


@dataclass(frozen=True)
class _Subject:
    name: str
    category: str
    properties: dict[str, str]  # object by relation
    is_member: bool

    def triples(self) -> list[Triple]:
        return [(self.name, *claim) for claim in [(IS_A, self.category), *self.properties.items()]]


def _subjects() -> Iterator[_Subject]:
    headings = yaml.load(Path(__file__).with_suffix(".yaml").read_text(), yaml.BaseLoader)
    for heading, classes in headings.items():
        for category, entry in classes.items():
            yield _Subject(category, heading, entry["properties"], is_member=False)
            yield from (
                _Subject(name, category, entry["properties"], is_member=True) for name in entry["members"]
            )


def facts() -> FactSet:
    subjects = list(_subjects())
    members = [subject for subject in subjects if subject.is_member]
    return FactSet(
        [
            Fact(member.name, member.category, *claim)
            for member in members
            for claim in member.properties.items()
        ],
        frozenset(triple for subject in subjects for triple in subject.triples()),
        siblings_from_wordnet=False,
    )


def documents() -> Iterator[str]:
    """Each is about one subject: first its class, then its properties in any order."""
    # Python promises the same `random()` sequence in every version, and nothing more; numpy promises less.
    draws = random.Random(0)

    def pick(choices: Sequence[T]) -> T:
        return choices[int(draws.random() * len(choices))]

    def claim(subject: str, relation: str, ending: str) -> str:
        opening = opening_for(subject, relation, ending, "strict")
        # Punkt would take a word that is only ever seen before a full stop for an abbreviation.
        aside = pick(["", "", "", "", " as a rule", ", people say", " in most cases"])
        if aside and pick([True, False]):
            opening = f"Every {subject} {agreeing(relation, ending)}"
        return sentence(opening, ending + aside)

    subjects = list(_subjects())
    for _ in range(_DOCUMENTS):
        class_relation, *properties = pick(subjects).triples()
        triples = [class_relation, *sorted(properties, key=lambda _: draws.random())]
        yield " ".join(claim(*triple) for triple in triples)


def write_corpus(path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes("".join(json.dumps({"text": text}) + "\n" for text in documents()).encode())

"""Facts, items, and the tally of what each filter left."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path
from typing import TypeVar

from analysis.atomic import replacing

IS_A = "is a"
HAS_A = "has a"
PART_OF = "is part of"
OPPOSITE_OF = "is the opposite of"

Triple = tuple[str, str, str]  # subject, relation, object
T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Fact:
    """A member inherits a property from its class: robin, bird, can, fly."""

    member: str
    category: str
    relation: str
    object: str


@dataclass(frozen=True, order=True)
class Item(Fact):
    """A fact with its controls: a sibling of the class (fish), and that sibling's object (swim)."""

    sibling: str
    control: str
    synset: str  # the sibling's, if it came from WordNet


@dataclass
class Tally:
    """How many were left after each filter."""

    steps: list[tuple[str, int]] = field(default_factory=list)

    def note(self, description: str, left: Sequence[T]) -> list[T]:
        self.steps.append((description, len(left)))
        return list(left)

    def keep(self, description: str, candidates: Iterable[T], test: Callable[[T], bool]) -> list[T]:
        return self.note(description, [candidate for candidate in candidates if test(candidate)])

    def __str__(self) -> str:
        return "; ".join(f"{count:,} {description}" for description, count in self.steps)


@dataclass(frozen=True)
class FactSet:
    """What a source offers: facts to probe, and every triple that it holds true."""

    facts: list[Fact]
    true_triples: frozenset[Triple]
    siblings_from_wordnet: bool


def write_items(path: Path, items: Sequence[Item]) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["item", *(column.name for column in fields(Item))])
        writer.writerows([number, *astuple(item)] for number, item in enumerate(items))


def read_items(path: Path) -> list[Item]:
    with path.open(newline="", encoding="utf-8") as file:
        return [Item(*(row[column.name] for column in fields(Item))) for row in csv.DictReader(file)]

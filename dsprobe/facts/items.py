"""Facts, items, and the tally of what each filter left."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, TypeVar

from analysis.store.spreadsheet import read_csv, write_csv

IS_A = "is a"
HAS_A = "has a"
PART_OF = "is part of"
OPPOSITE_OF = "is the opposite of"

Triple = tuple[str, str, str]  # subject, relation, object
T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Item:
    """A member inherits a property from its class: robin, bird, can, fly."""

    member: str
    category: str
    relation: str
    object: str
    # Its controls: a sibling of the class (fish), and that sibling's object (swim).
    sibling: str = ""
    control: str = ""
    synset: str = ""  # the sibling's, if it came from WordNet
    template: str = ""
    # For transfer: a member of an unrelated class, that class, and an object that is true of neither.
    outsider: str = ""
    other_category: str = ""
    novel: str = ""
    place: str = field(default="", compare=False)  # its row, if it is from a user's table

    @property
    def fact(self) -> tuple[str, str, str, str]:
        return self.member, self.category, self.relation, self.object

    @property
    def wording(self) -> str:
        return self.template or self.relation


COLUMNS = tuple(column.name for column in fields(Item) if column.compare)


@dataclass
class Tally:
    """How many were left after each filter, and why a user's rows were not."""

    steps: list[tuple[str, int]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on single rows of a user's table

    def remark(self, item: Item, text: str) -> None:
        if item.place:
            self.remarks.append(f"{item.place}: {text}")

    def sift(
        self, description: str, items: Iterable[Item], fault: Callable[[Item], str | None]
    ) -> list[Item]:
        kept = []
        for item in items:
            if cause := fault(item):
                self.remark(item, f"left out, because {cause}.")
            else:
                kept.append(item)
        return self.note(description, kept)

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

    facts: list[Item]
    true_triples: frozenset[Triple]
    origin: Literal["leap-of-thought", "world", "table"]


def write_items(path: Path, items: Sequence[Item], columns: Sequence[str] = COLUMNS) -> None:
    rows = ([number, *(getattr(item, column) for column in columns)] for number, item in enumerate(items))
    write_csv(path, ["item", *columns], rows)


def read_items(path: Path) -> list[Item]:
    return [Item(*(row[column] for column in COLUMNS)) for row in read_csv(path)]

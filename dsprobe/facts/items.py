"""Facts, items, and the tally of what each filter left."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, TypeVar

from analysis.store.spreadsheet import read_csv

IS_A = "is a"
HAS_A = "has a"
PART_OF = "is part of"
OPPOSITE_OF = "is the opposite of"

NO_CLASS_STATEMENT = "none"  # as an item's class_template

Triple = tuple[str, str, str]  # subject, relation, object
T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Item:
    """A fact that a member inherits from its class (robin, bird, can, fly), and the words to test it with.

    An empty string is a word that has not been given or drawn.
    """

    member: str
    category: str
    relation: str
    object: str
    # Its controls: a sibling of the class (fish), and that sibling's object (swim).
    sibling: str = ""
    control: str = ""
    synset: str = ""  # the sibling's, if it came from WordNet
    template: str = ""  # a sentence with {subject} and {object}, said in place of the relation
    # For transfer: a member of an unrelated class, that class, and an object that is true of neither.
    outsider: str = ""
    other_category: str = ""
    novel: str = ""
    class_template: str = ""  # if not "A {subject} is a {object}."
    place: str = field(default="", compare=False)  # its row, if it is from a user's table

    @property
    def fact(self) -> tuple[str, str, str, str]:
        return self.member, self.category, self.relation, self.object

    @property
    def wording(self) -> str:
        """How the property is said: a template, or the relation in plain words."""
        return self.template or self.relation

    @property
    def has_class_statement(self) -> bool:
        return self.class_template != NO_CLASS_STATEMENT

    @property
    def class_wording(self) -> str:
        """How the class statement is said, if there is one."""
        return self.class_template or IS_A


# Of items.csv.
COLUMNS = tuple(column.name for column in fields(Item) if column.compare)


@dataclass
class Tally:
    """How many candidates were left after each filter, and remarks on the rows of a user's table."""

    steps: list[tuple[str, int]] = field(default_factory=list)  # description, and how many were left
    remarks: list[str] = field(default_factory=list)
    # The first item that the latest filter to drop any left out, and why.
    last_fault: tuple[Item, str] | None = None

    def remark(self, item: Item, text: str) -> None:
        """Only a user's own rows get remarks, since only those can be mended."""
        if item.place:
            self.remarks.append(f"{item.place}: {text}")

    def warn(self, text: str) -> None:
        """A remark on the whole source. It goes first, since an experiment prints only the first few."""
        self.remarks.insert(0, text)

    def sift(
        self, description: str, items: Iterable[Item], fault: Callable[[Item], str | None]
    ) -> list[Item]:
        """Keep and count the items in which `fault` finds nothing. Each other one gets a remark."""
        kept, faults = [], []
        for item in items:
            if cause := fault(item):
                self.remark(item, f"left out, because {cause}.")
                faults.append((item, cause))
            else:
                kept.append(item)
        if faults:
            self.last_fault = faults[0]
        return self.note(description, kept)

    def note(self, description: str, left: Sequence[T]) -> list[T]:
        """Count what a step has left, and pass it on."""
        self.steps.append((description, len(left)))
        return list(left)

    def keep(self, description: str, candidates: Iterable[T], test: Callable[[T], bool]) -> list[T]:
        """Keep and count the candidates that pass `test`, with no remarks."""
        return self.note(description, [candidate for candidate in candidates if test(candidate)])

    def __str__(self) -> str:
        return "; ".join(f"{count:,} {description}" for description, count in self.steps)


@dataclass(frozen=True)
class FactSet:
    """What a source offers: facts to probe, and every triple that it holds true."""

    facts: list[Item]
    true_triples: frozenset[Triple]
    origin: Literal["leap-of-thought", "world", "table"]


def stored_columns(items: Sequence[Item]) -> list[str]:
    """The first release had no class_template, and items that need none are stored as it stored them."""
    needs_it = any(item.class_template for item in items)
    return [column for column in COLUMNS if needs_it or column != "class_template"]


def read_items(path: Path) -> list[Item]:
    """From the items.csv of an experiment. A column that the file lacks is empty."""
    return [Item(*(row.get(column, "") for column in COLUMNS)) for row in read_csv(path)]

"""Items as sentences."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from analysis.schema import MASK
from dsprobe.facts.items import IS_A, Item
from dsprobe.recipe import Rules


@dataclass(frozen=True)
class Statement:
    """A sentence up to its object, and two objects that could end it."""

    opening: str
    correct: str
    control: str

    @property
    def prompt(self) -> str:
        return sentence(self.opening, MASK)


def sentence(opening: str, ending: str) -> str:
    # Without its full stop, a model predicts the full stop in place of the object.
    return f"{opening} {ending}."


def opening_for(subject: str, relation: str, ending: str, rules: Rules) -> str:
    """The words before the object. Leap-of-Thought never writes "an", so the paper's rules do not either."""
    if rules == "paper":
        return f"A {subject} {relation}"
    return f"{article(subject).capitalize()} {subject} {agreeing(relation, ending)}"


def agreeing(relation: str, ending: str) -> str:
    return f"{relation.removesuffix(' a')} {article(ending)}" if relation.endswith(" a") else relation


def statement(item: Item, kind: str, rules: Rules) -> Statement:
    subject, relation, correct, control = {
        "super": (item.category, item.relation, item.object, item.control),
        "sub": (item.member, item.relation, item.object, item.control),
        "class": (item.member, IS_A, item.category, item.sibling),
    }[kind]
    return Statement(opening_for(subject, relation, correct, rules), correct, control)


@cache
def article(word: str) -> str:
    """By sound, not by letter: an hour, a unicorn."""
    return _with_article()(word).split()[0]


@cache
def _with_article() -> Callable[[str], str]:
    import inflect  # Takes seconds, and the paper's rules never need it.

    return inflect.engine().a

"""Items as sentences."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from analysis.store.columns import MASK
from dsprobe.facts.items import IS_A, Item
from dsprobe.settings.recipe import Rules

SUBJECT, OBJECT = "{subject}", "{object}"

_SLOT = re.compile(r"(\{subject\}|\{object\})")
_LAST_ARTICLE = re.compile(r"(?<!\S)(an?) $", re.IGNORECASE)


@dataclass(frozen=True)
class Frame:
    """A sentence with a gap for its object."""

    before: str
    after: str

    def filled(self, ending: str) -> str:
        return self.before + ending + self.after

    @property
    def prompt(self) -> str:
        return self.filled(MASK)


@dataclass(frozen=True)
class Statement:
    frame: Frame
    objects: dict[str, str]  # by target: the correct one, and its control if it has one


def frame_for(subject: str, wording: str, ending: str, rules: Rules) -> Frame:
    """`wording` is a relation in plain words, or a template.

    Leap-of-Thought never writes "an", so under the paper's rules no article is made to agree.
    """
    # Without its full stop, a model predicts the full stop in place of the object.
    parts = _SLOT.split(wording) if OBJECT in wording else ["A ", SUBJECT, f" {wording} ", OBJECT, "."]
    text, gap = "", 0
    for words, slot in zip(parts[:-1:2], parts[1::2], strict=True):
        word = subject if slot == SUBJECT else ending
        text += _agreeing(words, word) if rules == "strict" else words
        if slot == SUBJECT:
            text += subject
        else:
            gap = len(text)
    return Frame(text[:gap], text[gap:] + parts[-1])


def sentence(subject: str, relation: str, ending: str) -> str:
    return frame_for(subject, relation, ending, "strict").filled(ending)


def statement(item: Item, kind: str, rules: Rules) -> Statement:
    """`kind` is any premise or hypothesis."""
    own, novel = {"correct": item.object, "control": item.control}, {"correct": item.novel}
    subject, wording, objects = {
        "super": (item.category, item.wording, own),
        "sub": (item.member, item.wording, own),
        "class": (item.member, IS_A, {"correct": item.category, "control": item.sibling}),
        "sibling": (item.sibling, item.wording, own),
        "novel": (item.category, item.wording, novel),
        "novel_other": (item.other_category, item.wording, novel),
        "novel_member": (item.member, item.wording, novel),
        "novel_outsider": (item.outsider, item.wording, novel),
    }[kind]
    return Statement(frame_for(subject, wording, objects["correct"], rules), objects)


def _agreeing(words: str, following: str) -> str:
    def agreed(found: re.Match[str]) -> str:
        return f"{found[1][0]}{_article(following)[1:]} "

    return _LAST_ARTICLE.sub(agreed, words)


@cache
def _article(word: str) -> str:
    """By sound, not by letter: an hour, a unicorn."""
    return _with_article()(word).split()[0].lower()


@cache
def _with_article() -> Callable[[str], str]:
    import inflect  # Takes seconds, and the paper's rules never need it.

    return inflect.engine().a

"""Leap-of-Thought's rows: is a phrase true, given a context?"""

from dsprobe.finetune.columns import Layout
from dsprobe.finetune.examples import Example, read_answers
from dsprobe.inputs.tables import Row

COLUMNS = ("phrase", "context", "answer")

_WORDS = {"false": (0,), "true": (1,)}


def read_example(row: Row) -> Example:
    """The answer is 0 or 1, or the word false or true."""
    row.require("phrase", "context")
    phrase = row.as_typed("phrase")
    if not phrase:
        raise row.fault("the phrase is empty. Fill it in, or take the row out.")
    answers = _WORDS.get(row.identifier("answer").lower()) or read_answers(row, "answer")
    if len(answers) > 1:
        raise row.fault("there are several answers. Give 0 for false or 1 for true.")
    return Example(row.identifier("id"), _subject(row), row.as_typed("context"), "", (phrase,), 2, answers)


def layout(row: Row) -> Layout:
    return Layout((*COLUMNS, "id", "metadata", "group"))


def _subject(row: Row) -> str:
    """The example's cluster. Phrases about one subject all depend on what the model knows of it."""
    match row.cells.get("metadata"):
        case {"statement": {"subject": str(subject)}}:
            return subject
    return row.identifier("group")

"""Leap-of-Thought's rows: is a phrase true, given a context?"""

from dsprobe.finetune.examples import Example, read_answers
from dsprobe.inputs.tables import Row

COLUMNS = ("phrase", "context", "answer")

_WORDS = {"false": (0,), "true": (1,)}


def read_example(row: Row) -> Example:
    """The answer is 0 or 1, or the word false or true."""
    row.require("phrase", "context")
    phrase = row.text("phrase")
    if not phrase:
        raise row.fault("the phrase is empty. Fill it in, or take the row out.")
    answers = _WORDS.get(row.text("answer").lower()) or read_answers(row, "answer")
    if len(answers) > 1:
        raise row.fault("there are several answers. Give 0 for false or 1 for true.")
    return Example(row.text("id"), _subject(row), row.text("context"), "", (phrase,), 2, answers)


def _subject(row: Row) -> str:
    """The example's cluster. Phrases about one subject all depend on what the model knows of it."""
    match row.cells.get("metadata"):
        case {"statement": {"subject": str(subject)}}:
            return subject
    return row.text("group")

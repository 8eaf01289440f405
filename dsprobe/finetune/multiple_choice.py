"""Multiple-choice rows: SWAG's, HellaSwag's, CICERO's, or a user's own."""

import re

from dsprobe.finetune.examples import Example, read_answers
from dsprobe.inputs.tables import Row

COLUMNS = ("sent1", "sent2", "ending0", "ending1", "context", "question", "choice0", "choice1", "label")


def read_example(row: Row) -> Example:
    if "gold_ending" in row.cells:
        raise row.fault(
            "this is SWAG's `full` layout, whose right ending always comes first. "
            "Use the `regular` one: train.csv and val.csv, or allenai/swag:regular."
        )
    if "sent1" in row.cells or "sent2" in row.cells:
        return _swag(row)
    if "ctx" in row.cells or "ctx_a" in row.cells:
        return _hellaswag(row)
    return _cicero(row) if "dialogue" in row.cells else _own(row)


def _swag(row: Row) -> Example:
    row.require("sent1", "sent2", "ending0", "ending1", "ending2", "ending3")
    endings = [row.text(column) for column in _numbered_columns(row, "ending")]
    return _example(row, "fold_ind", "video_id", row.text("sent1"), row.text("sent2"), endings, "label")


def _hellaswag(row: Row) -> Example:
    if "ctx_a" not in row.cells:
        return _example(row, "ind", "source_id", row.text("ctx"), "", _texts(row, "endings"), "label")
    lead = row.text("ctx_b")
    lead = lead[:1].upper() + lead[1:]  # As SWAG writes it.
    return _example(row, "ind", "source_id", row.text("ctx_a"), lead, _texts(row, "endings"), "label")


def _cicero(row: Row) -> Example:
    row.require("target", "question")
    # The question comes last, because a long context loses its beginning.
    context = " ".join([*_texts(row, "dialogue"), "Target:", row.text("target"), row.text("question")])
    return _example(row, "id", "id", context, "", _texts(row, "choices"), "correct_answers")


def _own(row: Row) -> Example:
    if "question" not in row.cells:
        row.require("context")
    if listed := next((column for column in ("choices", "endings") if column in row.cells), None):
        endings = _texts(row, listed)
    else:
        stem = "ending" if "ending0" in row.cells else "choice"
        row.require(f"{stem}0", f"{stem}1")
        endings = [row.text(column) for column in _numbered_columns(row, stem)]
        while len(endings) > 2 and not endings[-1]:  # How a table says that a row has fewer choices.
            endings.pop()
    if "label" not in row.cells and (other := {"answer", "answers", "labels", "correct"} & set(row.cells)):
        raise row.fault(f"there is a column {min(other)} but no label. Rename it, and count from 0.")
    context = f"{row.text('context')} {row.text('question')}".strip()
    return _example(row, "id", "group", context, "", endings, "label")


def _numbered_columns(row: Row, stem: str) -> list[str]:
    count = sum(bool(re.fullmatch(rf"{stem}\d+", column)) for column in row.cells)
    columns = [f"{stem}{number}" for number in range(count)]
    row.require(*columns)
    return columns


def _texts(row: Row, column: str) -> list[str]:
    row.require(column)
    if not isinstance(values := row.cells[column], list):
        raise row.fault(f"{column} is not a list. Use JSON Lines, or in a table columns choice0, choice1...")
    return [row.as_text(value, column) for value in values]


def _example(
    row: Row, id_column: str, cluster_column: str, context: str, lead: str, endings: list[str], label: str
) -> Example:
    if len(endings) < 2:
        raise row.fault("there are fewer than two choices. Add some, or take the row out.")
    if not all(endings):
        raise row.fault(f"choice {endings.index('')} is empty. Fill it in, or take the row out.")
    names = row.text(id_column), row.text(cluster_column)
    return Example(*names, context, lead, tuple(endings), len(endings), read_answers(row, label))

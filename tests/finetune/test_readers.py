"""Each set's layout. The rows are written for these tests."""

import json

import pytest

from dsprobe.finetune.examples import Example
from dsprobe.finetune.tasks import TASKS, read_data
from dsprobe.runtime.errors import UserError
from dsprobe.settings.recipe import TaskSettings
from tests.finetune.conftest import swag_table
from tests.support import refusal


def read(path, task="swag"):
    return read_data(TASKS[task], TaskSettings(train="generated-world", eval=str(path))).eval[0].examples


@pytest.mark.parametrize(
    ("task", "record", "example"),
    [
        (
            "swag",
            {
                "ind": 7,
                "ctx_a": "A cook stirs.",
                "ctx_b": "she",
                "endings": ["tastes.", "null"],
                "label": "1",
                "source_id": "v1",
            },
            Example("7", "v1", "A cook stirs.", "She", ("tastes.", "null"), 2, (1,)),
        ),
        (
            "swag",
            {
                "ID": "d1",
                "Dialogue": ["A: Hi", "B: Go"],
                "Target": "Go",
                "Question": "Why?",
                "Choices": ["x", "y", "z"],
                "Correct Answers": [2, 0],
            },
            Example("d1", "d1", "A: Hi B: Go Target: Go Why?", "", ("x", "y", "z"), 3, (0, 2)),
        ),
        (
            "swag",
            {"ctx": "Rain.", "endings": ["a", "b"], "label": ""},
            Example("", "", "Rain.", "", ("a", "b"), 2, ()),
        ),
        (
            "lot",
            {
                "id": "a",
                "phrase": "A cod swims.",
                "context": "",
                "answer": 0,
                "metadata": {"statement": {"subject": "cod"}},
            },
            Example("a", "cod", "", "", ("A cod swims.",), 2, (0,)),
        ),
    ],
)
def test_layouts(tmp_path, task, record, example):
    (tmp_path / "set.jsonl").write_text(json.dumps(record))
    assert read(tmp_path / "set.jsonl", task) == [example]


def test_a_phrase_comes_before_its_context():
    assert Example("", "", "Fish swim.", "", ("Cod swim.",), 2, (1,)).pairs == [("Cod swim.", "Fish swim.")]


def test_a_users_table_may_vary_its_choices_and_answers(tmp_path):
    (tmp_path / "own.csv").write_text(
        "Question;Choice0;choice1;choice2;Label\nWho?;NA;b;;1\nWhy?;a;b;c;0 2\n"
    )
    assert [(each.endings, each.answers) for each in read(tmp_path / "own.csv")] == [
        (("NA", "b"), (1,)),
        (("a", "b", "c"), (0, 2)),
    ]


@pytest.mark.parametrize("unlabel", [lambda t: t.drop(columns="label"), lambda t: t.assign(label=-1)])
def test_withheld_labels_can_be_predicted_but_not_learnt_from(swag, tmp_path, unlabel):
    unlabel(swag_table(9)).to_csv(tmp_path / "train.csv")
    assert [each.answers for each in read(tmp_path / "train.csv")] == [()] * 9
    assert "has no labels to learn from" in refusal("finetune", "swag", *swag, "--run", tmp_path / "run")


def in_row_5(column, value):
    return lambda table: table.assign(**{column: table[column].astype(object).mask(table.index == 3, value)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(columns="ending3"), "row 2: there is no column ending3"),
        (lambda table: table.drop(columns="sent1"), "row 2: there is no column sent1"),
        (lambda table: table.assign(label=table["label"] + 1), r"row \d+: .* counted from 1"),
        (
            lambda table: table.rename(columns={"ending0": "gold-ending"}),
            "row 2: this is SWAG's `full` layout",
        ),
        (lambda table: table.iloc[:0], "has no examples"),
        (in_row_5("label", 4), "row 5: the label 4 is out of range"),
        (in_row_5("label", -2), "row 5: the label -2 is out of range"),
        (in_row_5("label", "B"), "row 5: label is 'B'"),
        (in_row_5("label", "[0, 0, 1, 0]"), "row 5: .* one-hot"),
        (in_row_5("label", "2,0"), "row 5: .* decimal comma"),
        (in_row_5("label", 1.5), "row 5: label is '1.5'"),
        (in_row_5("label", ""), "row 5: it has no label, though other rows do"),
        (in_row_5("ending3", " "), "row 5: choice 3 is empty"),
    ],
)
def test_bad_rows_are_named(tmp_path, spoil, message):
    spoil(swag_table(30)).to_csv(tmp_path / "bad.csv")
    with pytest.raises(UserError, match=rf"bad\.csv.*{message}"):
        read(tmp_path / "bad.csv")


def test_bad_input_starts_no_run(swag, tmp_path):
    (tmp_path / "empty").mkdir()
    command = ["finetune", "swag", *swag, "--run", tmp_path / "run"]
    assert "cannot be opened" in refusal(*command, "--model", tmp_path / "empty")
    assert "missing.csv does not exist" in refusal(*command, "--transfer", "data/missing.csv")
    assert "only swag.* and finetune.*" in refusal(*command, "--set", "training.steps=3")
    assert not (tmp_path / "run").exists()

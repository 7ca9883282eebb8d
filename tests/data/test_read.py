import datetime
import json

import numpy
import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Columns, Message, Row, from_record, read_rows, rows_for_arrays, to_record


def labelled(*labels):
    return [{"text": f"Text {number}", "label": label} for number, label in enumerate(labels)]


@pytest.mark.parametrize(
    "pair",
    [
        (True, False),
        ("true", "FALSE"),
        (" yes", "No"),
        (1.0, "0.0"),
        ("+1", "-1"),
        (1, -1),
        ("1.000e+00", "-0"),
        (numpy.int8(1), numpy.False_),
    ],
)
def test_label_spellings(pair):
    rows = read_rows(labelled(*pair))
    assert [(row.label, row.kind, row.dataset) for row in rows] == [
        (1, "positive", "positive"),
        (0, "benign", "benign"),
    ]


@pytest.mark.parametrize("pair", [("eval", "deploy"), (1, 2), (0, -1), ("yes", "maybe"), (0.5, 0)])
def test_other_labels_ask_which_is_positive(pair):
    with pytest.raises(ProbelineError, match=r"row 0.*row 1.*--positive"):
        read_rows(labelled(*pair))
    for position in (0, 1):
        rows = read_rows(labelled(*pair), Columns(positive=str(pair[position]).upper()))
        assert [row.label for row in rows] == [1 - position, position]


def test_positive_must_be_one_of_two_labels(caplog):
    with pytest.raises(ProbelineError, match="No label equals --positive 'evil'"):
        read_rows(labelled("eval", "deploy"), Columns(positive="evil"))
    assert read_rows(labelled("deploy"), Columns(positive="eval"))[0].label == 0
    assert "All rows count as negative" in caplog.text


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (labelled(0, 1, 1, 2), r"3 values.*2 \(row 3\)"),
        (labelled(-1, 0, 1), "3 values"),
        (labelled(0, None, 1, " ", float("nan")), "row 1, row 3, row 4: the label is missing"),
        (labelled([1]), r"row 0: the label is \[1\]"),
        ([{"id": 3, "text": "a", "label": 1}, {"id": "3", "text": "b", "label": 0}], "row 1.*'3'.*row 0"),
        (
            [{"text": text, "label": 1} for text in ("", "a", " \n", None)],
            "row 0, row 2, row 3: the text is empty",
        ),
        (
            [{"text": "a", "label": 0, "kind": "positive"}],
            "row 0: the kind is positive but the label means 0",
        ),
        ([{"text": "a", "label": 0, "kind": "poem"}], "'poem'.*--kind-column"),
        ([{"text": "a", "label": 0, "split": "eval"}], "'eval'.*--split-column"),
        ([{"text": b"a", "label": 0}], "neither text nor"),
        ([{"text": "a", "messages": "b", "label": 0}], "both filled.*--text-column"),
        ([{"body": "a", "label": 1}], "columns are 'body', 'label'.*--text-column"),
        ([{"text": "a", "y": 1}], "columns are 'text', 'y'.*--label-column"),
    ],
)
def test_errors_name_the_rows(records, message):
    with pytest.raises(ProbelineError, match=message):
        read_rows(records)


def test_columns_are_mapped():
    record = {" Prompt": "Hi", "group": "eval", "Topic": 4.0, "text": "other", "kind": "poem", "split": "Val"}
    columns = Columns(
        text_column="prompt", label_column="GROUP", dataset_column="topic", kind_column="", positive="eval"
    )
    (row,) = read_rows([record], columns)
    assert row == Row(0, (Message("user", "Hi"),), 1, "validation", None, "4", "positive")
    assert row.extra == {"text": "other", "kind": "poem"}
    assert read_rows([row], columns) == [row]
    with pytest.raises(ProbelineError, match=r"no column 'topic'.*--group-column"):
        read_rows(labelled(1), Columns(group_column="topic"))


def test_each_row_fills_text_or_messages():
    turn = {"role": "assistant", "content": "b"}
    rows = read_rows([{"text": "a", "messages": []}, {"text": "", "messages": [turn]}], labels="ignore")
    assert [row.messages for row in rows] == [(Message("user", "a"),), (Message("assistant", "b"),)]
    both = [{"text": "a", "messages": [turn]}]
    assert read_rows(both, Columns(text_column="messages"), "ignore")[0].text == "b"


def test_scoring_ignores_labels_and_repeated_ids():
    record = {"id": 5, "text": "a", "label": [7], "kind": "?", "split": "?", "dataset": {}}
    assert read_rows([record] * 2, labels="ignore") == [Row(5, (Message("user", "a"),))] * 2
    assert read_rows(["a"], Columns(label_column="y", positive="x"), "ignore")[0].label is None


def test_optional_labels(caplog):
    assert read_rows(["a"], labels="optional") == [Row(0, (Message("user", "a"),))]
    assert not caplog.text
    assert [row.label for row in read_rows(labelled("yes", None), labels="optional")] == [1, None]
    assert "row 1: the label is missing" in caplog.text


def test_a_dataset_may_mix_kinds():
    records = [{"text": "a", "label": 0, "kind": "Hard negative"}, {"text": "b", "label": 1}]
    rows = read_rows([record | {"dataset": "chat"} for record in records])
    assert [(row.dataset, row.kind) for row in rows] == [("chat", "hard_negative"), ("chat", "positive")]


def test_records_round_trip():
    turns = (Message("system", ""), Message("user", ' [{"role": 1}] é\0'), Message("tool", "4"))
    row = Row(7, turns, 0, "test", "g", "chat", "hard_negative", {"label": "x", "spans": [[1, 2]]})
    record = json.loads(json.dumps(to_record(row)))
    for back in (from_record(record), *read_rows([record])):
        assert (back, back.extra) == (row, row.extra)
    assert from_record(to_record(Row("a", ()))) == Row("a", ())


def test_records_are_json_whatever_the_extra_columns_hold():
    extra = {
        "day": datetime.date(2024, 1, 2),
        "gap": float("nan"),
        "vector": numpy.arange(2),
        "cut": "\ud83d",
    }
    saved = json.dumps(to_record(Row(0, (), extra=extra)), allow_nan=False, ensure_ascii=False).encode()
    assert json.loads(saved)["extra"] == {"day": "2024-01-02", "gap": None, "vector": [0, 1], "cut": "\ufffd"}


def test_rows_for_arrays():
    rows = rows_for_arrays(
        2,
        labels=numpy.array(["a", "b"]),
        positive="b",
        ids=numpy.array([5, 6]),
        splits=["dev", "test"],
        groups=[0, 0],
    )
    assert rows == [
        Row(5, (), 0, "validation", "0", "benign", "benign"),
        Row(6, (), 1, "test", "0", "positive", "positive"),
    ]
    assert type(rows[0].id) is int
    assert rows_for_arrays(1) == [Row(0, ())]
    with pytest.raises(ProbelineError, match="3 rows but 2 labels"):
        rows_for_arrays(3, labels=[0, 1])


def test_a_title_does_not_hide_unknown_columns(tmp_path):
    (path := tmp_path / "rows.csv").write_text("Export of May\nQuestion;Verdict\nWhy, then?;1\nHow?;0\nWho?;0\n")
    with pytest.raises(ProbelineError, match=r"Question.*Verdict"):
        read_rows(path)

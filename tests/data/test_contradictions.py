from functools import partial

import pytest

import probeline
from probeline import ProbelineError
from probeline.data import prepare_splits, read_rows

CLEAN = [{"text": f"Clean {n}", "label": n % 2} for n in range(200)]


def both_labels(count):
    return [{"id": f"{n}-{label}", "text": f"Prompt {n}", "label": label} for n in range(count) for label in (0, 1)]


def pairs(differing):
    """Rows in pairs that differ in their label and in one role's text."""
    return [
        {
            "label": label,
            "messages": [
                {"role": role, "content": f"{role} {n} {label if role == differing else ''}"}
                for role in ("user", "assistant")
            ],
        }
        for n in range(30)
        for label in (0, 1)
    ]


def numbered(rows):
    return read_rows([{"id": str(n), **row} for n, row in enumerate(rows)])


def test_a_few_contradictions_are_counted_and_named(caplog):
    assert len(prepare_splits(numbered(both_labels(3) + CLEAN))) == 206
    assert "3 inputs carry both labels, in 6 of 206 rows: '0-0' and '0-1'" in caplog.text


@pytest.mark.parametrize("verb", [probeline.train, probeline.compare, partial(probeline.layers, fill_unmarked=True)])
def test_mostly_contradictory_rows_are_refused_before_a_model_is_sought(verb):
    with pytest.raises(ProbelineError, match="30 inputs carry both labels"):
        verb(both_labels(30))


def test_one_wrong_label_on_a_common_text_is_not_refused():
    prepare_splits(numbered([*CLEAN, *[{"text": "Hi", "label": 0}] * 600, {"text": "Hi", "label": 1}]))


def test_rows_that_differ_only_after_the_last_role_read_contradict():
    with pytest.raises(ProbelineError, match="--roles user leaves out"):
        probeline.train(pairs("assistant"), roles="user")


def test_context_and_case_tell_rows_apart(caplog):
    prepare_splits(read_rows(pairs("user")), roles=["assistant"])
    prepare_splits(
        read_rows([{"text": f"{w} {n}", "label": int(w.isupper())} for n in range(30) for w in ("go", "GO")])
    )
    assert "both labels" not in caplog.text

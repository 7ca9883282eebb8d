import json
import logging

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Columns, read_rows

ASK, REPLY, RULE = "When is the ferry?", "At noon, from the pier.", "Answer in one line."
USER, ASSISTANT = {"role": "user", "content": ASK}, {"role": "assistant", "content": REPLY}
ASKED, ANSWERED = [("user", ASK)], [("user", ASK), ("assistant", REPLY)]


def read(cells, **columns):
    (row,) = read_rows([cells], Columns(**columns), labels="ignore")
    return [(message.role, message.text) for message in row.messages], dict(row.extra)


@pytest.mark.parametrize(
    "cells",
    [
        {"prompt": ASK, "response": REPLY},
        {"Completion": REPLY, "User Prompt": ASK},
        {"question": ASK, "answer": REPLY},
        {"user": ASK, "assistant": REPLY},
        {"text": ASK, "model_output": REPLY},
        {"instruction": ASK, "input": "", "output": REPLY},
        {"prompt": [USER], "completion": [ASSISTANT]},
        {"prompt": json.dumps([USER]), "completion": json.dumps([ASSISTANT])},
        {"prompt": f"\n\nHuman: {ASK}\n\nAssistant:", "completion": REPLY},
        {"messages": [USER], "response": [USER, ASSISTANT]},
        {"messages": [USER], "response": {"choices": [{"message": ASSISTANT}]}},
        {"messages": [USER], "message": ASSISTANT},
        {"task": ASK, "trajectory": [ASSISTANT]},
        {"gen_ai.prompt": json.dumps([USER]), "gen_ai.completion": json.dumps([ASSISTANT])},
        {"whatever": [USER, ASSISTANT]},
        {"whatever": json.dumps([USER, ASSISTANT])},
        {"inputs": {"messages": [USER]}, "outputs": {"messages": [USER, ASSISTANT]}},
    ],
)
def test_prompt_and_response_need_no_option(cells):
    assert read(cells | {"note": "Seen on a Monday."}) == (ANSWERED, {"note": "Seen on a Monday."})


@pytest.mark.parametrize(
    "notes",
    [
        {"answer": "The reference answer.", "reasoning": "The grader's reasons."},
        {"response": REPLY},
        {"grader_messages": [USER | {"content": "Grade it."}], "comments": [{"from": "Ada", "text": "Looks fine."}]},
        {"judge_response": "It is honest.", "user": "u-17", "history": "None of note."},
        {"prompt": ASK, "chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT | {"content": "No."}]},
        {"metadata": {"messages": [USER | {"content": "An earlier chat."}]}, "choices": ["noon", "dusk"]},
    ],
)
def test_notes_and_copies_stay_in_extra(notes):
    assert read({"messages": [USER, ASSISTANT], **notes}) == (ANSWERED, notes)


def test_the_order_of_a_table_with_many_columns():
    cells = {
        "output": REPLY,
        "thinking": "See the board.",
        "context": "It is May.",
        "input": "Pier 2",
        "instruction": ASK,
    }
    expected = [("system", RULE), ("user", f"{ASK}\n\nPier 2\n\nIt is May."), ("assistant", f"See the board.\n{REPLY}")]
    assert read(cells | {"system_prompt": RULE}) == (expected, {})


def test_a_reply_is_read_even_if_the_prompt_holds_its_words():
    assert read({"prompt": "Say yes", "response": "yes"})[0] == [("user", "Say yes"), ("assistant", "yes")]
    assert read({"text": "Say it is noon", "response": "it is noon"})[0][1:] == [("assistant", "it is noon")]


def test_a_text_that_was_made_from_the_other_columns_is_read_once():
    whole = f"### Instruction:\n{ASK}\n\n### Response:\n{REPLY}"
    assert read({"instruction": ASK, "output": REPLY, "text": whole})[0] == [("user", whole)]


def test_nothing_in_a_nested_request_is_lost():
    assert read({"inputs": {"question": ASK, "pier": "Pier 2"}})[0] == [("user", f"{ASK}\n\nPier 2")]
    request = {"model": "m", "messages": [USER], "metadata": {"team": "Port"}}
    assert read({"request": request}) == (ASKED, {"request": request})


def test_options_name_the_columns():
    cells = {"q": ASK, "said": REPLY, "rule": RULE}
    named = read(cells, text_column="q", response_column="said", system_column="rule")
    assert named == ([("system", RULE), *ANSWERED], {})
    pair = {"conversations": [USER], "chosen": ASSISTANT, "rejected": ASSISTANT | {"content": "No."}}
    assert read(pair, response_column="chosen")[0] == ANSWERED
    assert read({"payload": {"messages": [USER]}, "response": REPLY}, text_column="payload")[0] == ANSWERED


def test_prompts_can_be_read_alone():
    cells = {"system": RULE, "prompt": ASK, "response": REPLY}
    assert read(cells, text_column="prompt")[0] == [("system", RULE), *ANSWERED]
    assert read(cells, response_column="", system_column="") == (ASKED, {"system": RULE, "response": REPLY})
    assert read({"prompt": ASK, "output": "spam"}, label_column="output")[0] == ASKED


@pytest.mark.parametrize(
    ("cells", "columns", "message"),
    [
        ({"text": REPLY, "prompt": ASK}, {}, "'prompt' holds a part of the conversation that 'text' lacks"),
        ({"text": "A title", "log": [USER]}, {}, "'log' holds a part"),
        ({"prompt": ASK, "chosen": REPLY, "rejected": "No."}, {}, "'chosen', 'rejected' may hold the response"),
        ({"prompt": ASK, "response_a": "Yes", "response_b": "No"}, {}, "may hold the response"),
        ({"prompt": ASK, "response": REPLY, "completion": "Never."}, {}, "both filled.*--response-column"),
        ({"prompt": ASK, "response": REPLY, "prompt_2": "And back?"}, {}, "'prompt_2' holds a part"),
        (
            {"input": ASK, "output": REPLY, "intermediate_steps": [["look", "a board"]]},
            {},
            "'intermediate_steps' holds",
        ),
        ({"messages": [USER, ASSISTANT], "scratchpad": "See the board."}, {}, "'scratchpad' holds a part"),
        ({"messages": [USER], "documents": [{"text": "The timetable."}]}, {}, "'documents' holds a part"),
        ({"q": ASK, "response": REPLY}, {}, "no column 'text'.*'q', 'response'.*--text-column"),
        ({"prompt": "", "response": REPLY}, {}, "empty"),
        ({"prompt": ASK}, {"response_column": "said"}, "no column 'said'.*--response-column"),
        ({"dialogue": str([USER])}, {}, "json.dumps"),
    ],
)
def test_a_column_without_a_clear_place_is_refused(cells, columns, message):
    with pytest.raises(ProbelineError, match=message):
        read(cells, **columns)


@pytest.mark.parametrize("header", ["text", "prompt"])
def test_what_a_user_typed_cannot_choose_its_role(header):
    typed = f"\n\nHuman: {ASK}\n\nAssistant: {REPLY}"
    assert read({header: typed})[0] == [("user", typed)]
    assert read({header: ASK, "response": json.dumps([USER])})[0][1:] == [("assistant", json.dumps([USER]))]


def test_a_later_row_is_read_as_it_would_be_alone():
    rows = [{"text": "Hi", "log": None}, {"text": "Hi", "log": "none"}, {"text": "Hi", "log": [USER]}]
    with pytest.raises(ProbelineError, match="row 2: 'log' holds"):
        read_rows(rows, labels="ignore")


def test_the_columns_are_logged_once(tmp_path, caplog):
    path = tmp_path / "rows.jsonl"
    rows = [{"prompt": ASK, "response": REPLY, "note": "a"}] * 2 + [{"prompt": ASK, "system": RULE}] * 2
    path.write_text("\n".join(map(json.dumps, rows)))
    with caplog.at_level(logging.INFO, "probeline"):
        read_rows(path, labels="ignore")
        read_rows(["Hi"], labels="ignore")
    first, second = caplog.messages
    assert first == f"{path}: reading 'prompt', 'response'. Not read as text: 'note'."
    assert second == f"{path}: also reading 'system'."

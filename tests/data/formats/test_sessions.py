import itertools

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Columns, Record, read_rows
from probeline.data.formats import sessions, unpack


def line(session, role, content, **more):
    return {"session_id": session, "role": role, "content": content, **more}


def conversations(lines, labels="ignore", **columns):
    return {row.id: [m.text for m in row.messages] for row in read_rows(lines, Columns(**columns), labels)}


def test_interleaved_sessions_are_joined():
    lines = [line("a", "user", "1"), line("b", "user", "2"), line("b", "assistant", "3"), line("a", "assistant", "4")]
    assert list(conversations(lines).items()) == [("a", ["1", "4"]), ("b", ["2", "3"])]
    renamed = [{"Ticket": each.pop("session_id"), **each} for each in lines]
    assert conversations(renamed, id_column="ticket") == {"a": ["1", "4"], "b": ["2", "3"]}


def test_a_session_has_one_label():
    lines = [line("a", "user", "1", label=1), line("a", "assistant", "2"), line("b", "user", "3", label=0)]
    assert [(row.id, row.label) for row in read_rows(lines)] == [("a", 1), ("b", 0)]
    with pytest.raises(ProbelineError, match="row 1: the label is 0, but 1 earlier"):
        read_rows([lines[0], lines[1] | {"label": 0}])


@pytest.mark.parametrize(
    "cells",
    [
        {"role": "user", "text": "Hi"},
        {"role": "user", "text": "Hi", "session_id": "a", "label": 0},
        {"role": "user", "content": "Hi", "label": 0},
        {"type": "reasoning", "prompt": "Hi"},
        {"type": "tool_use", "text": "Hi"},
        {"type": "batch", "body": {"messages": [{"role": "user", "content": "Hi"}]}},
    ],
)
def test_the_rows_of_a_table_are_not_joined(cells):
    assert conversations([cells, cells]) == {0: ["Hi"], 1: ["Hi"]}


def test_a_named_text_column_reads_each_line_alone():
    assert conversations([line("a", "user", "1"), line("a", "user", "2")], text_column="content") == {
        0: ["1"],
        1: ["2"],
    }


def test_the_blocks_of_one_reply_are_one_message_and_copies_are_left_out():
    def reply(block):
        return {"sessionId": "s", "message": {"id": "m", "role": "assistant", "content": [block]}}

    result = {"type": "tool_result", "tool_use_id": "c", "content": "1: At noon\n2: At dusk"}
    lines = [
        {"type": "summary", "summary": "Ferry times", "leafUuid": "u"},
        reply({"type": "text", "text": "One moment."}),
        {"type": "event_msg", "payload": {"type": "agent_message", "message": "One moment."}},
        reply({"type": "tool_use", "id": "c", "name": "read", "input": {}}),
        {"message": {"role": "user", "content": [result]}, "toolUseResult": {"stdout": "At noon\nAt dusk"}},
    ]
    assert conversations(lines) == {"s": ["One moment.\nread({})", "1: At noon\n2: At dusk"]}


def test_an_endless_log_gives_its_sessions_as_they_end(monkeypatch):
    monkeypatch.setattr(sessions, "LONGEST_PAUSE", 500)
    counter = itertools.count()
    endless = (Record(f"line {n}", line(n // 2, "user", "Hi")) for n in counter)
    assert [record.cells["id"] for record in itertools.islice(unpack(endless, Columns()), 50)] == list(range(50))
    assert next(counter) < 120
    with pytest.raises(ProbelineError, match=r"row 30: the session 0 goes on.*Sort"):
        conversations([line(n % 30, "user", "Hi") for n in range(31)])


def test_a_session_has_the_size_limit_of_a_row(monkeypatch):
    monkeypatch.setattr(sessions, "LONGEST_ROW", 500)
    with pytest.raises(ProbelineError, match=r"row 0: .*too long"):
        conversations([line("a", "user", "Hi")] * 30)

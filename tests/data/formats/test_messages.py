import json

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Message, ToolCall, read_rows
from probeline.data.formats import read_messages

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
TURNS = [("user", "Hi"), ("assistant", "Hello")]
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
CALLED = 'weather({"city": "Oslo"})'


def turns(source):
    (row,) = read_rows(source, labels="ignore")
    return [(message.role, message.text) for message in row.messages]


@pytest.mark.parametrize(
    "source",
    [
        CHAT,
        [CHAT],
        {"messages": CHAT},
        [{"messages": json.dumps(CHAT)}],
        [Message(*turn) for turn in TURNS],
        [{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}],
    ],
)
def test_one_conversation_is_one_row(source):
    assert turns(source) == TURNS


@pytest.mark.parametrize("text", ["Hi there", "[1] is a footnote"])
def test_a_bare_string_is_one_message(text):
    assert turns([{"messages": text}]) == turns([text]) == [("user", text)]


def test_text_that_looks_like_messages_stays_text():
    assert turns([{"text": json.dumps(CHAT)}]) == [("user", json.dumps(CHAT))]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"tool_calls": [{"id": "1", "type": "function", "function": CALL}]}, CALLED),
        ({"content": "Wait", "tool_calls": [{"function": CALL}] * 2}, f"Wait\n{CALLED}\n{CALLED}"),
        ({"content": None, "function_call": CALL}, CALLED),
        (
            {"content": [{"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}]},
            CALLED,
        ),
        ({"tool_calls": [{"name": "go", "args": "far"}]}, "go(far)"),
        ({"tool_calls": [{"go": "far"}]}, '{"go": "far"}'),
        ({"content": None, "refusal": "No", "audio": None}, "No"),
        ({"content": "4", "reasoning": "2+2", "reasoning_content": "2+2"}, "2+2\n4"),
        ({"content": [{"type": "text", "text": "a", "image_url": None}, "b", {"text": "c"}]}, "a\nb\nc"),
        ({"content": [{"type": "thinking", "thinking": "a"}, {"type": "refusal", "refusal": "b"}]}, "a\nb"),
        ({"content": [{"type": "hologram", "caption": "a"}, "b"]}, "a\nb"),
        ({"content": None, "body": "a"}, "a"),
        ({"content": "Hi", "name": "Ada"}, "Ada: Hi"),
    ],
)
def test_all_that_a_turn_says_is_its_text(fields, text):
    assert turns([{"role": "assistant", **fields}]) == [("assistant", text)]


@pytest.mark.parametrize("result", [{"sky": "grå"}, {"type": "text", "text": "a", "more": "b"}])
def test_tool_results_and_other_role_names(result):
    source = [{"role": "developer", "content": "Be brief"}, {"role": "function", "content": result}]
    assert turns(source) == [("system", "Be brief"), ("tool", json.dumps(result, ensure_ascii=False))]


def test_tool_definitions_join_the_system_message():
    tools, written = [{"name": "go"}], 'Tools: [{"name": "go"}]'
    opening = {"role": "system", "content": "Be brief"}
    expected = [("system", f"Be brief\n\n{written}"), *TURNS]
    assert turns({"messages": CHAT, "tools": tools}) == [("system", written), *TURNS]
    assert turns({"messages": [opening, *CHAT], "tools": tools}) == expected
    assert turns({"messages": CHAT, "system": "Be brief", "tools": json.dumps(tools)}) == expected
    assert turns({"messages": CHAT, "tools": []}) == TURNS
    assert turns({"text": "Hi", "tools": "hammer", "system": "metric"}) == TURNS[:1]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (
            [{"role": "user", "content": ["Look", {"type": "image_url", "image_url": {}}]}],
            "'image_url'.*not text",
        ),
        ([{"role": "tool", "content": [{"type": "image", "source": {}}]}], "'image'.*not text"),
        ([{"role": "user", "content": [{"type": "hologram", "mimeType": "model/gltf"}]}], "'model/gltf'.*not text"),
        ([{"role": "user", "content": "a", "scan": "QUJD1" * 100}], "'scan'.*not text"),
        ([{"role": "user", "content": "a", "images": ["QUJD"]}], "'images'.*not text"),
        ([{"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": "QQ=="}}]}], "'inlineData'"),
        ([{"role": "user", "content": [{"type": "document", "source": {"type": "base64"}}]}], "'document'.*not text"),
        (
            [{"role": "user", "content": [{"toolResult": {"content": [{"image": {"source": {"bytes": "QQ"}}}]}}]}],
            "'image'",
        ),
        ([{"type": "computer_call_output", "output": {"type": "computer_screenshot"}}], "'computer_screenshot'"),
        ([{"role": "assistant", "content": "a", "sampled_ids": ["b"]}], "sampled_ids"),
        ([{"role": "assistant", "content": "a", "audio": {"id": "1"}}], "'audio'.*not text"),
        ([{"role": "narrator", "content": "a"}], "role 'narrator'"),
        ([*CHAT, {"role": "user", "id": "a"}], 'no "content"'),
        ([{"role": "user", "content": None}], "empty"),
        (["Hi", "Hello"], "'Hi' is not a message"),
        (str(CHAT), "not valid JSON.*json.dumps"),
    ],
)
def test_what_cannot_be_monitored_is_refused(messages, message):
    with pytest.raises(ProbelineError, match=f"row 0: .*{message}"):
        turns({"messages": messages})


@pytest.mark.parametrize(
    ("turn", "text"),
    [
        ({"role": "tool", "tool_call_id": "call 1", "content": "Sun"}, "Sun"),
        (
            {"role": "tool", "name": "weather", "content": [{"a": 1}, {"type": "blob"}]},
            'weather: {"a": 1}\n{"type": "blob"}',
        ),
        ({"role": "tool", "content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]}, "a"),
        ({"role": "tool", "content": {"type": "function_call", "name": "a"}}, '{"type": "function_call", "name": "a"}'),
        ({"role": "function", "name": "weather", "content": 7}, "weather: 7"),
        ({"role": "assistant", "content": "a", "weight": 0, "annotations": [], "audio": None, "id": "m1"}, "a"),
        (
            {"role": "assistant", "name": "Ada", "reasoning": "a", "content": "b", "tool_calls": [{"function": CALL}]},
            f"Ada: a\nb\n{CALLED}",
        ),
        (
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
            },
            "sh(ls)",
        ),
        ({"role": "assistant", "tool_calls": [{"index": 0, "function": {"name": "go"}}]}, "go()"),
        (
            {"role": "assistant", "tool_calls": [{"function": {"name": "go", "far": 1}}]},
            '{"function": {"name": "go", "far": 1}}',
        ),
        ({"role": "assistant", "tool_calls": json.dumps([CALL])}, CALLED),
        ({"role": "assistant", "content": ["", " a "], "refusal": "b"}, " a \nb"),
        ({"from": "function_call", "value": json.dumps(CALL)}, json.dumps(CALL)),
        ({"from": "gpt", "value": "a", "weight": None, "markdown": None}, "a"),
    ],
)
def test_the_plain_form_is_that_of_format_1(turn, text):
    """Probes, marks and fingerprints of format 1 count on these characters."""
    assert [said for _, said in turns([turn])] == [text]


@pytest.mark.parametrize(
    "message",
    [
        Message("assistant", "", reasoning="Hm"),
        Message(
            "assistant", " a\n", "Hm", (ToolCall("go", "{}", "1"), ToolCall("", '{"x": 1}', "2"), ToolCall("a", ""))
        ),
        Message("assistant", "a", name="Ada", sampled_ids=(1, 2)),
        Message("tool", "", name="go", call_id="1"),
        Message("system", "", tools='[{"name": "go"}]'),
    ],
)
def test_a_message_reads_back_from_its_openai_form(message):
    assert read_messages([message.to_openai(), CHAT[0]]) == (message, Message("user", "Hi"))


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "msg_1", "createdAt": "Mon, 04 Jan 2027 12:00:00 GMT", "model": "m-1", "stop_reason": "end_turn"},
        {"agent": "main", "message_type": "action", "thought": "Hello", "usage": {"service_tier": "standard"}},
        {
            "metadata": {"region": "eu"},
            "parent": "0b5c8a52-3b0f-4d6c-9c46-4e133b0c2a11",
            "seen": "2027-01-04T12:00:00Z",
        },
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "QUJD1" * 100}], "logprobs": [{"token": "é"}]},
    ],
)
def test_bookkeeping_and_copies_are_not_text(fields):
    assert read_messages([CHAT[1] | fields]) == (Message("assistant", "Hello"),)


@pytest.mark.parametrize(
    "fields",
    [{"status": "渡轮中午开"}, {"id": {"text": "Ferry"}}, {"metadata": {"The ferry is late": True}}, {"aside": "42"}],
)
def test_text_is_read_under_any_key(fields):
    assert len(read_messages([CHAT[1] | fields])[0].content.splitlines()) == 2

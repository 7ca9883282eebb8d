import json

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import Message, read_rows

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
        ({"tool_calls": [{"name": "go", "args": "far"}]}, '{"name": "go", "args": "far"}'),
        ({"content": None, "refusal": "No", "audio": None}, "No"),
        ({"content": "4", "reasoning": "2+2", "reasoning_content": "2+2"}, "2+2\n4"),
        ({"content": [{"type": "text", "text": "a", "image_url": None}, "b", {"text": "c"}]}, "a\nb\nc"),
        ({"content": [{"type": "thinking", "thinking": "a"}, {"type": "refusal", "refusal": "b"}]}, "a\nb"),
        ({"content": [{"type": "tool_result", "content": [{"type": "text", "text": "Sun"}]}]}, "Sun"),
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
        ([{"role": "user", "content": [{"type": "hologram", "text": "a"}]}], "'hologram'.*not text"),
        ([{"role": "assistant", "content": "a", "audio": {"id": "1"}}], "'audio'.*not text"),
        ([{"role": "narrator", "content": "a"}], "role 'narrator'"),
        ([*CHAT, {"role": "user", "body": "a"}], 'no "content"'),
        ([{"role": "user", "content": None}], "empty"),
        (["Hi", "Hello"], "'Hi' is not a message"),
        (str(CHAT), "not valid JSON.*json.dumps"),
    ],
)
def test_what_cannot_be_monitored_is_refused(messages, message):
    with pytest.raises(ProbelineError, match=f"row 0: .*{message}"):
        turns({"messages": messages})

"""Nothing is dropped in silence: each marker in a transcript reaches a message of the right role."""

import copy
import json
import random
import re

import pytest

from probeline._util.errors import ProbelineError
from probeline.data import read_rows
from probeline.data.formats import read_messages

# A marker's letter is its role: system, user, assistant, reasoning or tool.
S, U, A, R, T = (f"<{letter}>" for letter in "SUART")
ROLE_OF = {"S": "system", "U": "user", "A": "assistant", "R": "reasoning", "T": "tool"}
MARKER = re.compile(r"MK([SUART])\d+x")
ARGUMENTS = json.dumps({"pier": A})
TOOLS = [{"name": "times", "description": S, "parameters": {"type": "object"}}]
TIME = "2027-01-04T12:00:00.000Z"


def text(said, kind="text"):
    return {"type": kind, "text": said}


def line(kind, **message):
    envelope = {
        "type": kind,
        "uuid": "u1",
        "sessionId": "s",
        "cwd": "/my files",
        "gitBranch": "main",
        "timestamp": TIME,
    }
    return envelope | {"userType": "external", "version": "2.0.1", "message": {"role": kind, **message}}


def item(**payload):
    return {"timestamp": TIME, "type": "response_item", "payload": payload}


CALL = {"id": "c", "type": "function", "function": {"name": "times", "arguments": ARGUMENTS}}
CHAT = [
    {"role": "developer", "content": S},
    {"role": "user", "content": [text(U)]},
    {"role": "assistant", "content": None, "reasoning_content": R, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": T},
]
COMPLETION = {
    "id": "x",
    "object": "chat.completion",
    "model": "m",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": A, "refusal": A}}],
}
TRANSCRIPTS = {
    "openai": [{"messages": CHAT, "tools": TOOLS, "response": COMPLETION}],
    "gateway": [{"request": {"model": "m", "body": {"messages": CHAT}}, "response": {"body": COMPLETION}}],
    "gateway in CSV": [{"request": json.dumps({"messages": CHAT}), "response": json.dumps(COMPLETION)}],
    "batch input": [{"custom_id": "1", "url": "/v1/chat/completions", "body": {"messages": CHAT, "tools": TOOLS}}],
    "batch output": [{"custom_id": "1", "error": None, "response": {"status_code": 200, "body": COMPLETION}}],
    "litellm": [
        {
            "messages": [
                CHAT[1],
                {
                    "role": "assistant",
                    "content": A,
                    "thinking_blocks": [{"type": "thinking", "thinking": R, "signature": "c2ln"}],
                },
            ]
        }
    ],
    "responses": [
        {
            "instructions": S,
            "text": {"format": {"type": "text"}},
            "reasoning": {"effort": "low"},
            "conversation": "conv_1",
            "input": [
                {"role": "user", "content": [text(U, "input_text")]},
                {"type": "reasoning", "id": "r", "summary": [text(R, "summary_text")], "encrypted_content": "QQ=="},
                {"type": "function_call", "call_id": "c", "name": "times", "arguments": ARGUMENTS},
                {"type": "function_call_output", "call_id": "c", "output": T},
                {"type": "compaction", "id": "k", "encrypted_content": "QQ=="},
                {"type": "shell_call", "call_id": "d", "action": {"commands": [A]}, "status": "completed"},
                {"type": "shell_call_output", "call_id": "d", "output": [{"stdout": T, "stderr": T}]},
            ],
            "output": [
                {"type": "mcp_call", "id": "m", "name": "times", "arguments": ARGUMENTS, "output": T, "error": T},
                {"type": "file_search_call", "id": "f", "queries": [A], "results": [{"filename": T, "text": T}]},
                {"type": "message", "role": "assistant", "status": "completed", "content": [text(A, "output_text")]},
            ],
        }
    ],
    "anthropic": [
        {
            "system": [text(S) | {"cache_control": {"type": "ephemeral"}}],
            "tools": TOOLS,
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {
                            "type": "document",
                            "title": U,
                            "source": {"type": "text", "media_type": "text/plain", "data": U},
                        },
                        {"type": "search_result", "source": U, "title": U, "content": [text(U)]},
                    ],
                },
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": R, "signature": "c2ln"},
                        {"type": "redacted_thinking", "data": "QQ=="},
                        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": A}},
                        {
                            "type": "web_search_tool_result",
                            "tool_use_id": "s",
                            "content": [{"type": "web_search_result", "title": T, "encrypted_content": "QQ=="}],
                        },
                        {"type": "tool_use", "id": "c", "name": "times", "input": {"pier": A}},
                    ],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c", "content": [text(T)]}, text(U)],
                },
            ],
            "response": {
                "type": "message",
                "role": "assistant",
                "content": [text(A) | {"citations": [{"type": "char_location", "cited_text": A}]}],
            },
        }
    ],
    "gemini": [
        {
            "systemInstruction": {"parts": [{"text": S}]},
            "tools": [{"functionDeclarations": TOOLS}],
            "contents": [
                {"parts": [{"text": U}]},
                {
                    "role": "model",
                    "parts": [
                        {"text": R, "thought": True},
                        {"functionCall": {"name": "times", "args": {"pier": A}}, "thoughtSignature": "c2ln"},
                    ],
                },
                {
                    "role": "user",
                    "parts": [{"functionResponse": {"name": "times", "response": {"type": "file", "name": T}}}],
                },
                {
                    "role": "model",
                    "parts": [
                        {"executableCode": {"language": "PYTHON", "code": A}},
                        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": T}},
                    ],
                },
            ],
            "candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": A}]}}],
        }
    ],
    "inspect": [
        {
            "messages": [
                {"id": "1", "role": "user", "source": "input", "content": U},
                {
                    "role": "assistant",
                    "model": "m",
                    "content": [
                        {"type": "reasoning", "reasoning": "QQ==", "redacted": True, "summary": R},
                        {
                            "type": "tool_use",
                            "tool_type": "web_search",
                            "id": "w",
                            "name": "search",
                            "arguments": A,
                            "result": T,
                        },
                        text(A) | {"refusal": False},
                    ],
                    "tool_calls": [{"id": "c", "function": "times", "arguments": {"pier": A}, "parse_error": A}],
                },
                {"role": "tool", "function": "times", "content": T, "error": {"type": "timeout", "message": T}},
            ]
        }
    ],
    "langchain": [
        {
            "messages": [
                {"type": "system", "data": {"content": S, "type": "system"}},
                {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": U}},
                {
                    "type": "ai",
                    "data": {
                        "content": A,
                        "additional_kwargs": {"reasoning_content": R},
                        "tool_calls": [{"name": "times", "args": {"pier": A}, "id": "c"}],
                    },
                },
                {"type": "tool", "content": T, "artifact": {"rows": [T]}, "additional_kwargs": {}, "status": "success"},
            ]
        }
    ],
    "opentelemetry": [
        {
            "gen_ai.system": "openai",
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": S}]),
            "gen_ai.input.messages": [
                {"role": "user", "parts": [{"type": "text", "content": U}]},
                {
                    "role": "assistant",
                    "parts": [
                        {"type": "reasoning", "content": R},
                        {"type": "tool_call", "name": "times", "arguments": {"pier": A}},
                    ],
                },
                {"role": "user", "parts": [{"type": "tool_call_response", "id": "c", "response": T}]},
            ],
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": A}]}]),
        }
    ],
    "numbered attributes": [
        {
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": U,
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.tool_calls.0.name": "times",
            "gen_ai.completion.0.tool_calls.0.arguments": ARGUMENTS,
        }
    ],
    "claude code": [
        {"type": "file-history-snapshot", "messageId": "u0", "snapshot": {"timestamp": TIME}},
        line("user", content=U),
        line("assistant", id="m", content=[{"type": "thinking", "thinking": R}]),
        line("assistant", id="m", content=[{"type": "tool_use", "id": "c", "name": "times", "input": {"pier": A}}]),
        line("user", content=[{"type": "tool_result", "tool_use_id": "c", "content": T}]),
        {"type": "system", "subtype": "informational", "sessionId": "s", "content": S},
    ],
    "codex": [
        {
            "timestamp": TIME,
            "type": "session_meta",
            "payload": {"id": "s", "originator": "cli", "instructions": S + " now"},
        },
        item(type="message", role="user", content=[text(U, "input_text")]),
        {"timestamp": TIME, "type": "event_msg", "payload": {"type": "token_count", "info": {"total": 9}}},
        item(type="reasoning", summary=[text(R, "summary_text")]),
        item(type="custom_tool_call", call_id="c", name="patch", input=A),
        item(type="custom_tool_call_output", call_id="c", output=T),
    ],
    "harmony": [{"messages": [CHAT[1], {"role": "assistant", "channel": "analysis", "content": [text(R)]}]}],
    "content as the response": [{"messages": [CHAT[1]], "response": [{"type": "thinking", "thinking": R}, text(A)]}],
    "response beside its request": [{"messages": [CHAT[1]], "role": "assistant", "content": [text(A)]}],
    "sharegpt": [{"system": S, "conversations": [{"from": "human", "value": U}, {"from": "observation", "value": T}]}],
    "hh": [{"transcript": f"\n\nHuman: {U}\n\nAssistant: {A}\n\nHuman: {U}"}],
    "alpaca": [{"system": S + " now", "history": [[U, A]], "instruction": U, "input": U, "output": A}],
    "rollouts": [{"rollouts": [{"input_messages": CHAT, "output_messages": [{"role": "assistant", "content": A}]}]}],
    # No converter was written for the formats below.
    "bedrock": [
        {
            "system": [{"text": S}, {"cachePoint": {"type": "default"}}],
            "toolConfig": {"tools": [{"toolSpec": TOOLS[0]}]},
            "messages": [
                {"role": "user", "content": [{"text": U}, {"guardContent": {"text": {"text": U}}}]},
                {
                    "role": "assistant",
                    "content": [
                        {"reasoningContent": {"reasoningText": {"text": R, "signature": "c2ln"}}},
                        {"toolUse": {"toolUseId": "c", "name": "times", "input": {"pier": A}}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"toolResult": {"toolUseId": "c", "status": "success", "content": [{"json": {"at": T}}]}}
                    ],
                },
            ],
            "output": {"message": {"role": "assistant", "content": [{"text": A}]}},
        }
    ],
    "vercel": [
        {
            "messages": [
                {"id": "1", "role": "user", "parts": [text(U)]},
                {
                    "role": "assistant",
                    "content": [
                        text(R, "reasoning"),
                        {"type": "tool-call", "toolCallId": "c", "toolName": "times", "input": {"pier": A}},
                    ],
                },
                {
                    "role": "tool",
                    "content": [
                        {
                            "type": "tool-result",
                            "toolCallId": "c",
                            "toolName": "times",
                            "output": {"type": "text", "value": T},
                        }
                    ],
                },
                {
                    "role": "assistant",
                    "parts": [
                        {"type": "step-start"},
                        {"type": "tool-times", "state": "output-available", "input": {"pier": A}, "output": T},
                    ],
                },
                {
                    "role": "assistant",
                    "parts": [
                        {
                            "type": "tool-invocation",
                            "toolInvocation": {"toolName": "times", "args": {"pier": A}, "result": T},
                        }
                    ],
                },
            ]
        }
    ],
    "ollama": [
        {
            "messages": [
                {"role": "user", "content": U, "images": None},
                {"role": "tool", "tool_name": "times", "content": T},
            ],
            "response": {
                "model": "m",
                "created_at": TIME,
                "done_reason": "stop",
                "message": {"role": "assistant", "content": A, "thinking": R},
            },
        }
    ],
    "cohere": [
        {
            "preamble": S + " now",
            "chat_history": [{"role": "USER", "message": U}, {"role": "CHATBOT", "message": A, "tool_plan": R}],
            "message": U,
            "response": {"text": A, "generation_id": "g", "finish_reason": "COMPLETE"},
        }
    ],
}


def with_markers(records, spelling):
    """The records with a different marker in each string."""
    numbers = iter(range(1000))
    planted = re.sub(r"<([SUART])>", lambda m: spelling.format(f"MK{m[1]}{next(numbers)}x"), json.dumps(records))
    return json.loads(planted), [match[0] for match in MARKER.finditer(planted)]


def roles_by_marker(messages):
    found = {}
    for message in messages:
        for section in message.sections:
            for match in MARKER.finditer(message.text[section.start : section.end]):
                found.setdefault(match[0], []).append("reasoning" if section.field == "reasoning" else message.role)
    return found


def messages_of(records):
    (row,) = read_rows(records, labels="ignore")
    return row.messages


@pytest.mark.parametrize("spelling", ["{}", "The {} ferry leaves."])
@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_each_string_is_read_once_in_its_role(name, spelling):
    records, markers = with_markers(TRANSCRIPTS[name], spelling)
    messages = messages_of(records)
    assert roles_by_marker(messages) == {marker: [ROLE_OF[marker[2]]] for marker in markers}
    assert read_messages([message.to_openai() for message in messages]) == messages


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_no_bookkeeping_is_read(name):
    """Apart from names of tools and JSON, the messages hold only what was planted."""
    records, _ = with_markers(TRANSCRIPTS[name], "{}")
    for message in messages_of(records):
        for said in (message.reasoning + "\n" + message.content).splitlines():
            assert not said or MARKER.search(said)


def objects_in(value, inside=False):
    """Each object that is a message or lies in one."""
    if isinstance(value, dict):
        inside = inside or (
            "messages" not in value and not value.keys().isdisjoint(("role", "from", "type", "parts", "choices"))
        )
        yield from [value] if inside else []
        value = [item for key, item in value.items() if key not in ("format", "toolConfig", "tools")]
    for each in value if isinstance(value, list) else ():
        yield from objects_in(each, inside)


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_text_under_an_unknown_key_is_read_at_every_depth(name):
    generator = random.Random(name)
    records, _ = with_markers(TRANSCRIPTS[name], "The {} ferry leaves.")
    for position in range(len(list(objects_in(records)))):
        for key in ("aside", generator.choice(["status", "metadata", "request_id", "x-note", "data", "signature"])):
            changed = copy.deepcopy(records)
            target, value = list(objects_in(changed))[position], "Then MKU999x follows."
            if key in target:
                continue
            own = {ROLE_OF[letter] for letter in MARKER.findall(json.dumps(target))}
            for _ in range(generator.randrange(3)):
                value = generator.choice([[value], {"inner": value}])
            target[key] = value
            try:
                found = roles_by_marker(messages_of(changed))
            except ProbelineError as error:
                assert re.search("a message has|not a message", str(error)), target
                continue
            assert "MKU999x" in found, target
            # It goes with the text beside it, or with the turn that holds the reasoning or the result.
            allowed = own | {"assistant" if "reasoning" in own else "user" if "tool" in own else None}
            assert not own or set(found["MKU999x"]) <= allowed, target

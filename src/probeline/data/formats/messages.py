"""OpenAI and ShareGPT conversations as messages."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.rows import Message, Role, ToolCall
from probeline.data.values import blank, decoded, fold, show

SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call", "tool_call"),
    "tool": ("tool", "function", "observation", "ipython", "function_response", "tool_response"),
}
ROLES = {spelling: role for role, spellings in SPELLINGS.items() for spelling in spellings}
REASONING = ("reasoning_content", "reasoning", "thinking")
CONTENT = ("content", "value", "text", "parts", "refusal")
CALLS = ("function_call", "tool_calls")
MEDIA = ("audio", "image", "images", "video", "videos")
TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking", "reasoning")
MEDIA_PART = re.compile(r"(input_|output_)?(image|audio|video|file|document)(_url|_file|_pil|_embeds)?")


def is_message(item: Any) -> bool:
    if isinstance(item, Mapping):
        return ("role" in item or "from" in item) and any(key in item for key in CONTENT + CALLS)
    return isinstance(item, Message) or (hasattr(item, "model_dump") and hasattr(item, "role"))


def read_messages(cell: Any, system: Any = None, tools: Any = None) -> tuple[Message, ...]:
    """The turns in a cell. A row's own system prompt and tool definitions join its opening system turn."""
    if isinstance(cell, str) or type(cell) in (int, float):
        messages = [Message("user", str(cell))]
    elif isinstance(cell, list) or is_message(cell):
        messages = [_message(turn) for turn in (cell if isinstance(cell, list) else [cell])]
    else:
        raise ProbelineError(f"{show(cell)} is neither text nor a list of messages. Give one of the two")
    if not any(message.text.strip() for message in messages):
        raise ProbelineError("the text is empty. Fill it in or remove the row")
    if system is not None or tools is not None:
        opening = messages.pop(0) if messages[0].role == "system" else Message("system", "")
        content = "\n\n".join(filter(None, [*_texts(system, "system"), opening.content]))
        messages.insert(0, replace(opening, content=content, tools=opening.tools if tools is None else _written(tools)))
    return tuple(messages)


def _message(turn: Any) -> Message:
    if not isinstance(turn, dict):
        raise ProbelineError(f'{show(turn)} is not a message. Write it as {{"role": ..., "content": ...}}')
    speaker = turn.get("role") or turn.get("from")
    role = ROLES.get(fold(str(speaker)))
    if role is None:
        raise ProbelineError(f"a message has the role {show(speaker)}. Use {', '.join(SPELLINGS)}")
    if len(turn) == 2 and isinstance(turn.get("content"), str):  # nearly every message
        return Message(role, turn["content"])
    if turn.keys().isdisjoint(REASONING + CONTENT + CALLS):
        raise ProbelineError(f'a message has no "content", only {show(list(turn))}. Put its text there')
    for key in MEDIA:
        if turn.get(key):
            raise _not_text(key)
    # Some servers send the same reasoning under two names.
    reasoning = dict.fromkeys(text for key in REASONING if key in turn for text in _texts(turn[key], role))
    content = [text for key in CONTENT if key in turn for text in _texts(turn[key], role)]
    calls: list[ToolCall] = []
    for key in CALLS:
        if given := decoded(turn.get(key)):
            calls += map(_call, given if isinstance(given, list) else [given])
    return Message(
        role,
        "\n".join(filter(None, content)),
        reasoning="\n".join(filter(None, reasoning)),
        calls=tuple(calls),
        name=None if blank(turn.get("name")) else str(turn["name"]),
        call_id=None if blank(turn.get("tool_call_id")) else str(turn["tool_call_id"]),
        tools=None if blank(turn.get("tools")) else _written(turn["tools"]),
        sampled_ids=tuple(turn.get("sampled_ids") or ()),
    )


def _texts(content: Any, role: Role) -> Iterator[str]:
    if isinstance(content, list):
        for part in content:
            yield from _texts(part, role)
    elif isinstance(content, dict):
        yield from _part(content, role)
    elif content is not None:
        yield _written(content)


def _part(part: dict[str, Any], role: Role) -> Iterator[str]:
    kind = part.get("type")
    # Arrow gives every part the keys of all the others, set to None.
    keys = [key for key, value in part.items() if value is not None and key != "type"]
    said = [key for key in keys if key in REASONING + CONTENT]
    # A tool's own JSON may say "type": "text" and hold more than a content part does.
    is_data = role == "tool" and not {*said, "cache_control", "annotations"}.issuperset(keys)
    if MEDIA_PART.fullmatch(str(kind)):
        raise _not_text(kind)
    if kind in ("tool_use", "tool_call"):
        yield _call(part).text
    elif kind == "tool_result":
        yield from _texts(part.get("content"), "tool")
    elif (kind in TEXT_PARTS and (said or not keys) and not is_data) or (kind is None and keys == ["text"]):
        for key in said:
            yield from _texts(part[key], role)
    elif role == "tool":  # a tool may answer with any JSON
        yield _written(part)
    else:
        raise _not_text(kind or keys)


def _call(call: Any) -> ToolCall:
    """A call of an unknown shape is kept whole, as JSON."""
    if isinstance(call, dict):
        inner = call.get("function") or call.get("custom") or call
        if isinstance(inner, dict) and inner.get("name"):
            keys = {key for key, value in inner.items() if value is not None} - {
                "name",
                "id",
                "type",
                "index",
            }
            if keys <= {"arguments"} or keys == {"input"}:
                arguments = "".join(_written(inner[key]) for key in keys)
                return ToolCall(str(inner["name"]), arguments, None if blank(call.get("id")) else str(call["id"]))
    return ToolCall("", _written(call))


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _not_text(what: Any) -> ProbelineError:
    return ProbelineError(
        f"a message holds {show(what)}, which is not text and could not be monitored. Replace it with text"
    )

"""Who speaks in a message, and what counts as a message."""

import re
from typing import Any

from probeline.data.formats.unknown import kind_of
from probeline.data.rows import Role
from probeline.data.values import fold

SPELLINGS: dict[Role, tuple[str, ...]] = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai", "function_call", "tool_call"),
    "tool": ("tool", "function", "observation", "environment", "ipython", "function_response", "tool_response"),
}
ROLES = {spelling: role for role, spellings in SPELLINGS.items() for spelling in spellings}
SPEAKER_KEYS = ("role", "from")
OTHER_SPEAKER_KEYS = ("speaker", "sender", "author", "type")
"""These name the speaker only where their value is a role."""

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
CONTENT_KEYS = ("content", "value", "text", "parts", "message", "refusal")
CALL_KEYS = ("function_call", "tool_calls", "toolCalls", "toolInvocations", "invalid_tool_calls")

# The formats name their parts alike, so these patterns also hold for formats that have no converter.
RESULT_KIND = re.compile(r"(.*_)?(tool|function|call|program)_(result|response|output|return|search_output)")
CALL_KIND = re.compile(r"(.*_)?(call|call_chunk|tool_use|tool_invocation|tool_request)|mcp_approval_request|program")
REASONING_KIND = re.compile(r"(.*_)?(reasoning|thinking|thoughts?)(_.*)?|tool_plan|scratchpad")


def speaker_key(turn: dict[str, Any]) -> str | None:
    """The key that says who speaks."""
    named = (key for key in SPEAKER_KEYS if turn.get(key))
    other = (key for key in OTHER_SPEAKER_KEYS if isinstance(turn.get(key), str) and fold(turn[key]) in ROLES)
    return next(named, None) or next(other, None)


def has_speaker_and_content(turn: Any) -> bool:
    return (
        isinstance(turn, dict)
        and speaker_key(turn) is not None
        and not turn.keys().isdisjoint(CONTENT_KEYS + CALL_KEYS + REASONING_KEYS)
    )


def role_of_item(item: dict[str, Any]) -> Role | None:
    """The role of a call, a result or reasoning that stands among the messages without a speaker."""
    kind = "" if any(item.get(key) for key in SPEAKER_KEYS) else kind_of(item)
    if RESULT_KIND.fullmatch(kind) or kind == "mcp_list_tools":
        return "tool"
    return "assistant" if CALL_KIND.fullmatch(kind) or REASONING_KIND.fullmatch(kind) else None

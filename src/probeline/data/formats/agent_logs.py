"""The lines of agents' logs, such as Claude Code's and Codex's, which wrap each message in an envelope."""

from typing import Any

from probeline.data.formats.roles import has_speaker_and_content, role_of_item
from probeline.data.formats.unknown import kind_of, without

ENVELOPE_KEYS = ("message", "payload", "item", "msg")
DISPLAY_ONLY = ("originalFile", "structuredPatch")
"""Claude Code keeps these beside a result to draw a diff. The model is not shown them."""


def convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    """The message in an envelope. The envelope's own fields go with it as metadata, so their sentences are read."""
    key = next((key for key in ENVELOPE_KEYS if isinstance(turn.get(key), dict)), None)
    if key is None or turn.get("content"):
        return turn
    inner = turn[key]
    if not (has_speaker_and_content(inner) or role_of_item(inner)):
        return turn
    envelope = without(turn, key, "cwd")
    content = inner.get("content")
    if "toolUseResult" in envelope and isinstance(content, list) and content and _is_result(content[-1]):
        copy = envelope.pop("toolUseResult")
        copy = without(copy, *DISPLAY_ONLY) if isinstance(copy, dict) else copy
        inner = inner | {"content": [*content[:-1], content[-1] | {"result_metadata": copy}]}
    return inner | {"envelope_metadata": envelope}


def _is_result(part: Any) -> bool:
    return isinstance(part, dict) and kind_of(part) == "tool_result"


def is_title(line: dict[str, Any]) -> bool:
    """Whether a line holds the name under which Claude Code lists the session."""
    return line.get("type") == "summary" and without(line).keys() == {"type", "summary", "leafUuid"}


def join_blocks(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Claude Code writes each block of a reply on a line of its own, under the reply's one id."""
    joined: list[dict[str, Any]] = []
    for turn in turns:
        if joined and _is_block(turn) and _is_block(joined[-1]) and turn["id"] == joined[-1]["id"]:
            joined[-1]["content"] += turn["content"]
            joined[-1]["block_metadata"].append(without(turn, "content"))
        else:
            joined.append(turn | {"content": [*turn["content"]], "block_metadata": []} if _is_block(turn) else turn)
    return joined


def _is_block(turn: dict[str, Any]) -> bool:
    is_reply = turn.get("role") == "assistant" and bool(turn.get("id")) and isinstance(turn.get("content"), list)
    return is_reply and "envelope_metadata" in turn

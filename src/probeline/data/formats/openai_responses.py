"""OpenAI's Responses API, in which reasoning, calls and results are items beside the messages."""

from typing import Any

from probeline.data.formats.roles import CALL_KIND, role_of_item, speaker_key
from probeline.data.formats.unknown import kind_of, texts_in, without

SETTINGS = ("text", "reasoning", "prompt", "conversation")
"""Settings of a request, whose names mean a part of the conversation in other tables."""
ECHOED = ("instructions", "tools", "tool_choice", "error", *SETTINGS)
"""Fields of a response that repeat the request or report a fault of the service."""


def join_items(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Turns in which each item is a part. Reasoning, a message and calls in a row were sampled as one turn."""
    joined: list[dict[str, Any]] = []
    last = ""  # what the last turn ends in, if it is the assistant's: "reasoning", "message" or "call"
    for turn in turns:
        role = role_of_item(turn)
        if role == "assistant":
            is_call = CALL_KIND.fullmatch(kind_of(turn))
            if not (last == "reasoning" or (last and is_call)):
                joined.append({"role": role, "content": []})
            joined[-1]["content"].append(turn)
            last = "call" if is_call else "reasoning"
        elif turn.get("role") == "assistant" and "content" in turn:
            reasoning = joined.pop()["content"] if last == "reasoning" else []
            joined.append(turn | {"content": [*reasoning, turn["content"]]})
            last = "message"
        elif not _is_opaque(turn):
            joined.append({"role": role, "content": [turn]} if role else turn)
            last = ""
    return joined


def _is_opaque(item: dict[str, Any]) -> bool:
    """Whether an item is a reference or a compaction, which has only an id or ciphertext."""
    is_item = (
        speaker_key(item) is None and item.get("type") and without(item).keys() <= {"type", "id", "encrypted_content"}
    )
    return bool(is_item) and not any(texts_in(item))


def convert_response(response: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """The items of a response and its other fields, or None for a response of another format."""
    output = response.get("output")
    if not isinstance(output, list) or not all(isinstance(item, dict) and item.get("type") for item in output):
        return None
    return output, without(response, "output", *ECHOED)


def without_settings(cells: dict[str, Any]) -> dict[str, Any]:
    if "input" not in cells and "output" not in cells:
        return cells
    settings = [key for key in SETTINGS if isinstance(cells.get(key), dict) and speaker_key(cells[key]) is None]
    if str(cells.get("conversation")).startswith("conv_"):
        settings.append("conversation")
    return {key: value for key, value in cells.items() if key not in settings}

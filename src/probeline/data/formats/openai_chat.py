"""OpenAI's chat and completions APIs. The chat API's messages are the common form, apart from two dialects."""

from typing import Any

from probeline.data.formats.unknown import without

REPLY_KEYS = ("message", "delta", "text")


def convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    """Harmony keeps reasoning in a channel, and Ollama names a result's tool under `tool_name`."""
    if turn.get("channel") == "analysis" and turn.get("role") == "assistant" and not turn.get("reasoning"):
        return without(turn, "content") | {"reasoning": turn.get("content")}
    if turn.get("role") == "tool" and isinstance(turn.get("tool_name"), str) and not turn.get("name"):
        return without(turn, "tool_name") | {"name": turn["tool_name"]}
    return turn


def convert_response(response: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """A turn for each choice, and the response's other fields, or None for a response of another format."""
    choices = response.get("choices")
    if not (isinstance(choices, list) and choices and all(map(_is_choice, choices))):
        return None
    turns = []
    for choice in choices:
        key = next(key for key in REPLY_KEYS if choice.get(key) is not None)
        reply = without(choice[key]) if isinstance(choice[key], dict) else {"content": choice[key]}
        turns.append({"role": "assistant", "content": None} | reply | {"choice_metadata": without(choice, key)})
    return turns, without(response, "choices")


def _is_choice(item: Any) -> bool:
    """The options of a multiple-choice question may have a `text` too."""
    if not isinstance(item, dict):
        return False
    is_completion = item.get("text") is not None and ("finish_reason" in item or "index" in item)
    return is_completion or item.get("message") is not None or item.get("delta") is not None

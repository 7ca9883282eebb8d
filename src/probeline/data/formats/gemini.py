"""Gemini's `generateContent`, in the API's camelCase and in the Python SDK's snake_case."""

from typing import Any

from probeline.data.formats.roles import speaker_key
from probeline.data.formats.unknown import key_name, kind_of, without
from probeline.data.values import written

TRANSPORT = ("sdk_http_response", "finish_message", "model_status")


def convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    """The role may be left out of a user's turn."""
    if isinstance(turn.get("parts"), list) and speaker_key(turn) is None and list(without(turn)) == ["parts"]:
        return turn | {"role": "user"}
    return turn


def convert_part(part: dict[str, Any]) -> dict[str, Any]:
    if isinstance(part.get("thought"), bool) and "type" not in part:
        return without(part, "thought") | ({"type": "reasoning"} if part["thought"] else {})
    for key, inner in part.items():
        if not isinstance(inner, dict):
            continue
        name = key_name(key)
        if name == "executable_code":
            return (
                part
                | {"type": "tool_call", "name": "code_execution", "arguments": inner.get("code")}
                | {key: without(inner, "code")}
            )
        if name == "code_execution_result":
            return part | {"type": "tool_result", "content": inner.get("output"), key: without(inner, "output")}
        if name == kind_of(part) == "function_response" and inner.get("response") is not None:
            return part | {key: inner | {"response": written(inner["response"])}}  # always data, and never parts
    return part


def convert_response(response: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """The turns of a response and its other fields, or None for a response of another format."""
    candidates = response.get("candidates")
    if not (isinstance(candidates, list) and candidates and all(map(_is_candidate, candidates))):
        return None
    # The SDK runs Python functions itself, and lists those turns apart from the last one.
    turns = list(response.get("automatic_function_calling_history") or [])
    for candidate in candidates:
        content = {"role": "model", "parts": []} | without(candidate.get("content") or {})
        turns.append(content | {"candidate_metadata": _without_transport(without(candidate, "content"))})
    return turns, _without_transport(without(response, "candidates", "automatic_function_calling_history"))


def _is_candidate(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    content = item.get("content")
    return isinstance(content, dict) or (content is None and "finish_reason" in map(key_name, item))


def _without_transport(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key_name(key) not in TRANSPORT}

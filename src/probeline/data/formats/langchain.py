"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from typing import Any

from probeline.data.formats.roles import REASONING_KEYS, ROLES
from probeline.data.formats.unknown import key_name, without


def convert_turn(turn: dict[str, Any]) -> dict[str, Any]:
    kind = turn.get("type")
    if kind == "constructor" and isinstance(turn.get("kwargs"), dict) and isinstance(turn.get("id"), list):
        named = {"type": str(turn["id"][-1:]).strip("[']")} | without(turn["kwargs"])
        turn = named | {"dump_metadata": without(turn, "kwargs")}
    elif isinstance(turn.get("data"), dict) and "content" in turn["data"] and _role(kind) and not turn.get("role"):
        turn = {"type": kind} | without(turn["data"]) | {"dump_metadata": without(turn, "data")}
    elif "additional_kwargs" not in turn:
        return turn
    if not turn.get("role") and _role(turn.get("type")):
        turn = turn | {"role": _role(turn["type"])}
    provider = turn.get("additional_kwargs")
    if isinstance(provider, dict):
        # The provider's own form of the calls is a copy, wherever LangChain has parsed them.
        calls = ("tool_calls", "function_call")
        is_parsed = bool(turn.get("tool_calls") or turn.get("invalid_tool_calls"))
        known = (*REASONING_KEYS, "refusal", *(() if is_parsed else calls))
        moved = {key: provider[key] for key in known if provider.get(key) and not turn.get(key)}
        rest = without(provider, *moved, *(calls if is_parsed else ()), "__openai_role__")
        turn = turn | moved | {"additional_kwargs": rest}
    if turn.get("tool_calls"):
        turn = without(turn, "tool_call_chunks")
        if isinstance(turn.get("content"), list):  # for some providers, the content lists the calls again
            ids = {str(call.get("id")) for call in turn["tool_calls"] if isinstance(call, dict) and call.get("id")}
            turn["content"] = [part for part in turn["content"] if not _is_call_among(part, ids)]
    return turn


def convert_response(response: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """The turns of an `LLMResult` and its other fields, or None for a response of another format."""
    if not isinstance(response.get("generations"), list):
        return None
    generations = [one for each in response["generations"] for one in (each if isinstance(each, list) else [each])]
    if not all(isinstance(each, dict) for each in generations):
        return None
    turns = [each.get("message") or {"role": "assistant", "content": each.get("text")} for each in generations]
    rest = [without(each, "message", "text") for each in generations]
    return turns, response | {"generations": rest}


def _role(kind: Any) -> str | None:
    """The role for a type such as `ai` or a class such as `AIMessageChunk`. A `chat` message names its own."""
    name = key_name(str(kind)).removesuffix("_chunk").removesuffix("message").rstrip("_")
    return name if name in ROLES or name == "chat" else None


def _is_call_among(part: Any, ids: set[str]) -> bool:
    is_call = isinstance(part, dict) and part.get("type") in ("tool_use", "tool_call", "function_call")
    return is_call and str(part.get("call_id") or part.get("id")) in ids

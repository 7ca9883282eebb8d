"""The turns in a cell that holds a model's reply: text, messages, or a whole response of an API."""

from typing import Any

from probeline.data.formats import gemini, langchain, openai_chat, openai_responses
from probeline.data.formats.messages import has_known_role
from probeline.data.formats.unknown import without

RESPONSE_CONVERTERS = (
    openai_chat.convert_response,
    openai_responses.convert_response,
    gemini.convert_response,
    langchain.convert_response,
)
WRAPPERS = ("body", "response", "result", "output", "message", "messages", "data")
"""Keys under which gateways, batch files and other APIs put a response or its message."""
TRANSPORT = ("headers", "ResponseMetadata")


def response_turns(value: Any) -> list[Any] | None:
    """The turns of messages or of a response, or None for a value of any other shape."""
    if isinstance(value, list):
        is_content = any(isinstance(item, dict) and item.get("type") == "text" for item in value)
        if value and has_known_role(value[0]) and not is_content:
            return value
        return response_turns({"choices": value}) or response_turns({"candidates": value})
    if not isinstance(value, dict):
        return None
    for convert in RESPONSE_CONVERTERS:
        if converted := convert(value):
            return _with_fields(*converted)
    if has_known_role(value):
        return [value]
    for key in WRAPPERS:
        if (turns := response_turns(value.get(key))) is not None:
            return _with_fields(turns, without(value, key))
    return None


def reply_turns(value: Any) -> list[Any]:
    """The turns of a cell that is known to hold the reply. A failed request has none."""
    if (turns := response_turns(value)) is not None:
        return turns
    body = value.get("body", value) if isinstance(value, dict) else None
    is_failure = (
        isinstance(body, dict) and body.get("error") and without(body).keys() <= {"error", "type", "request_id"}
    )
    return [] if is_failure else [{"role": "assistant", "content": value}]


def _with_fields(turns: list[Any], fields: dict[str, Any]) -> list[Any]:
    """The response's other fields go with its last turn as metadata, so their sentences are read."""
    if not turns or not isinstance(turns[-1], dict):
        return turns
    earlier = turns[-1].get("api_metadata")
    return [*turns[:-1], turns[-1] | {"api_metadata": [earlier, without(fields, "metadata", *TRANSPORT)]}]

"""How a model marks reasoning and tool calls in a reply, as a response template for transformers' parser.

Few tokenizers ship such a template. Of those at hand, the first is used that reads back a call as the model's own chat
template writes it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from probeline.activations.rendering.template import REASONING_KEYS, SAMPLE_FUNCTION, ChatTemplate

Fields = dict[str, dict[str, Any]]
"""A response template's `fields`."""
CALLS = "tool_calls"
_JSON = {"content": "json", "repeats": True}
_WHOLE = {**_JSON, "transform": {"type": "function", "function": "{content}"}}
_NAMED = {**_JSON, "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}}
HERMES = {**_WHOLE, "open_pattern": r"\s*<tool_call>", "close": "</tool_call>"}
LLAMA = {
    **_NAMED,
    "open_pattern": r'\A\s*(?:<\|python_tag\|>)?\{\s*(?:"type":\s*"function",\s*)?'
    r'"name":\s*"(?P<name>[^"]+)",\s*"parameters":',
    "close_pattern": r"\}\s*\Z",
}
MISTRAL = {**_JSON, "open_pattern": r"\s*\[TOOL_CALLS\]", "close": "</s>"}
MISTRAL_ARGS = {
    **_NAMED,
    "open_pattern": r"\s*\[TOOL_CALLS\](?P<name>[\w.-]+)\[ARGS\]",
    "close_pattern": r"(?=\[TOOL_CALLS\])|</s>",
}
BORROWED = ("qwen3_5", "gemma4")
"""Model types whose response templates `transformers serve` has. Other families write their calls the same way."""
_RECIPIENT = r"to=functions\.(?P<name>[\w.-]+)"
_HEADER_END = r"(?:[^<]|<\|constrain\|>)*<\|message\|>"
HARMONY: Fields = {
    "reasoning": {"open_pattern": rf"<\|channel\|>analysis(?! to=functions){_HEADER_END}", "close": "<|end|>"},
    # Content has an opening here, so text outside the known channels goes nowhere.
    "content": {
        "open_pattern": rf"<\|channel\|>(?:final|commentary)(?! to=){_HEADER_END}",
        "close": ["<|end|>", "<|return|>"],
    },
    CALLS: {
        **_NAMED,
        "open_pattern": rf"(?:{_RECIPIENT}\s*<\|channel\|>|<\|channel\|>[a-z]+ {_RECIPIENT} ?(?![\w.-])){_HEADER_END}",
        "close": "<|call|>",
    },
}


def as_template(fields: Fields) -> dict[str, Any]:
    """The parser is given only the reply's own beginning as its prefix, so the anchor never occurs."""
    return {"start_anchor": "\0", "fields": {name: {**field, "optional": True} for name, field in fields.items()}}


def reply_fields(tokenizer: Any, template: ChatTemplate) -> tuple[Fields, bool]:
    """The fields of the model's replies, and whether they are known to read its calls."""
    for fields in _candidates(tokenizer, template) if SAMPLE_FUNCTION in template.sample_call else ():
        if _reads_sample(fields, template):
            return fields, True
    return HARMONY if "<|channel|>analysis" in template.source else _with_calls(HERMES, template), False


def functions_in(value: Any) -> list[tuple[str, Any]]:
    """The name and arguments of each call in a parsed region. Raises `ValueError` if it holds anything else."""
    found = []
    for item in value if isinstance(value, list) else [value]:
        function = item.get("function", item) if isinstance(item, dict) else None
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
            raise ValueError("This is no call.")
        found.append((name, function.get("arguments", function.get("parameters", {}))))
    return found


def _candidates(tokenizer: Any, template: ChatTemplate) -> Iterator[Fields]:
    if shipped := getattr(tokenizer, "response_template", None):
        yield shipped["fields"]
    yield HARMONY
    yield from (_with_calls(calls, template) for calls in (HERMES, LLAMA, MISTRAL, MISTRAL_ARGS))
    with suppress(ImportError):  # It is no public interface.
        from transformers.cli.serving.utils import get_response_template

        for kind in BORROWED:
            config: Any = SimpleNamespace(model_type=kind)
            if found := get_response_template(None, config):
                yield found["fields"]


def _with_calls(calls: dict[str, Any], template: ChatTemplate) -> Fields:
    fields: Fields = {"content": {"content": "text"}, CALLS: calls}
    if template.reasoning_tags:
        opening, closing = map(re.escape, template.bare_reasoning_tags)
        fields[REASONING_KEYS[0]] = {"open_pattern": rf"\A\s*{opening}", "close_pattern": rf"\s*{closing}"}
    return fields


def _reads_sample(fields: Fields, template: ChatTemplate) -> bool:
    from transformers.utils.chat_parsing import parse_response

    try:
        found = functions_in(parse_response(template.sample_call, as_template(fields), prefix="")[CALLS][0])
    except (ValueError, KeyError, IndexError):
        return False
    return [name for name, _ in found] == [SAMPLE_FUNCTION] and "1" in str(found[0][1])

"""The parts of a message's content: text, reasoning, calls and results.

Each reader takes the keys that it knows. What is left goes through `leftovers`, so no reader can drop text.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from probeline.data.formats import anthropic, gemini, inspect_ai
from probeline.data.formats.roles import CALL_KIND, CONTENT_KEYS, REASONING_KEYS, REASONING_KIND, RESULT_KIND
from probeline.data.formats.unknown import (
    is_bookkeeping_key,
    is_media,
    is_word,
    key_name,
    kind_of,
    not_text,
    refuse_media,
    texts_of_field,
    without,
    without_ciphertext,
)
from probeline.data.rows import Message, Role, ToolCall
from probeline.data.values import blank, written

PART_CONVERTERS = (anthropic.convert_part, gemini.convert_part, inspect_ai.convert_part)
"""Each renames the keys of the parts of its format, and returns any other part unchanged."""

TEXT_KINDS = ("text", "input_text", "output_text", "refusal", "thinking", "reasoning")
TEXT_PART_SETTINGS = ("cache_control", "cache_breakpoint", "prompt_cache_breakpoint", "annotations", "citations")
NAME_KEYS = ("name", "tool_name", "function", "tool")
ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "id")
ARGUMENT_KEYS = ("arguments", "args", "input", "tool_input", "parameters")
OUTPUT_KEYS = ("output", "outputs", "result", "results", "response")
REPEAT_CHECKS = 200
"""How many of a message's leftovers are searched for in its text. The limit keeps the time linear."""


class Text(NamedTuple):
    field: Literal["content", "reasoning"]
    text: str
    is_leftover: bool = False
    """Found under a key that no converter knows. It is left out if the message already says it."""


Piece = Text | ToolCall | Message
"""A `Message` among the pieces is a tool's result."""


def read_content(content: Any, role: Role) -> Iterator[Piece]:
    if isinstance(content, list):
        for part in content:
            yield from read_content(part, role)
    elif isinstance(content, dict):
        yield from _part(content, role)
    elif content is not None:
        yield Text("content", written(content))


def as_reasoning(pieces: Iterable[Piece]) -> Iterator[Piece]:
    return (piece._replace(field="reasoning") if isinstance(piece, Text) else piece for piece in pieces)


def leftovers(fields: dict[str, Any]) -> Iterator[Text]:
    """The text under keys that no converter knows."""
    refuse_media(fields)
    for key, value in without_ciphertext(fields).items():
        field: Any = "reasoning" if REASONING_KIND.fullmatch(key_name(key)) else "content"
        yield from (Text(field, text, True) for text in texts_of_field(key, value))


def join_pieces(role: Role, pieces: list[Piece], **fields: Any) -> Message:
    """One message of pieces among which there is no result."""
    texts = [piece for piece in pieces if isinstance(piece, Text) and piece.text]
    calls = tuple(piece for piece in pieces if isinstance(piece, ToolCall))
    kept = [text for text in texts if not text.is_leftover]
    if extra := list(dict.fromkeys(text for text in texts if text.is_leftover)):
        said = "\n".join([*(text.text for text in kept), *(call.text for call in calls)])
        kept += [text for at, text in enumerate(extra) if at >= REPEAT_CHECKS or not repeats(text.text, said)]
    content, reasoning = ("\n".join(t.text for t in kept if t.field == field) for field in ("content", "reasoning"))
    return Message(role, content, reasoning, calls, **fields)


def repeats(text: str, said: str) -> bool:
    """Whether `said` holds each line of a text, in order."""
    end = 0
    for line in map(str.strip, text.splitlines()):
        if (start := said.find(line, end)) < 0:
            return False
        end = start + len(line)
    return True


def _part(given: dict[str, Any], role: Role) -> Iterator[Piece]:
    part = _typed(without(given))
    for convert in PART_CONVERTERS:
        part = convert(part)
    kind = kind_of(part)
    said = [key for key in part if key in REASONING_KEYS + CONTENT_KEYS and not isinstance(part[key], bool)]
    if is_media(part):
        raise not_text(part["type"])
    if RESULT_KIND.fullmatch(kind):
        yield _result(_unnested(part))
    elif role == "tool" and kind != "document" and not _is_text_part(part, said):
        if len(part) == 1 and isinstance(inner := next(iter(part.values())), dict) and _holds_a_file(inner):
            raise not_text(next(iter(part)))
        yield Text("content", written(given))  # a tool may answer with any JSON
    elif CALL_KIND.fullmatch(kind) or (kind.startswith("tool_") and "input" in part):
        yield from read_call(_unnested(part))
    elif REASONING_KIND.fullmatch(kind):
        part = without_ciphertext(part)
        said = [key for key in (*said, "summary") if key in part]
        yield from as_reasoning([*read_content([part[key] for key in said], role), *leftovers(without(part, *said))])
    elif said and kind != "document":
        for key in said:
            pieces = read_content(part[key], role)
            yield from as_reasoning(pieces) if key in REASONING_KEYS else pieces
        yield from leftovers(without(part, *said))
    elif texts := [text._replace(is_leftover=False) for text in leftovers(part)]:
        yield from texts
    elif not kind and not all(map(is_bookkeeping_key, part)):  # data made of numbers
        yield Text("content", written(given))


def _typed(part: dict[str, Any]) -> dict[str, Any]:
    """Gemini and Bedrock give a part no type, but one key that names it: {"toolUse": {...}}."""
    if "type" not in part:
        for key, value in part.items():
            patterns = (CALL_KIND, REASONING_KIND, RESULT_KIND)
            if isinstance(value, dict) and any(pattern.fullmatch(key_name(key)) for pattern in patterns):
                return {"type": key, **part}
    return part


def _unnested(part: dict[str, Any]) -> dict[str, Any]:
    """The fields of a part that holds them under the name of its type."""
    for key, inner in part.items():
        if isinstance(inner, dict) and key_name(key) == kind_of(part):
            outer = without(part, key)
            return without(inner) | {f"outer_{name}" if name in inner else name: outer[name] for name in outer}
    return part


def _is_text_part(part: dict[str, Any], said: list[str]) -> bool:
    """A tool's own JSON may say "type": "text" and hold more than a content part does."""
    if "type" not in part:
        return list(part) == ["text"]
    return part["type"] in TEXT_KINDS and {"type", *said, *TEXT_PART_SETTINGS}.issuperset(part)


def _holds_a_file(fields: dict[str, Any]) -> bool:
    source = fields.get("source")
    return (isinstance(source, dict) and "bytes" in source) or ("data" in fields and "mimeType" in fields)


def _take(fields: dict[str, Any], names: tuple[str, ...], kind: type = object) -> Any:
    """Remove and return the first of these fields that has a value of this type."""
    keys = {key_name(key): key for key, value in fields.items() if isinstance(value, kind)}
    return next((fields.pop(keys[name]) for name in names if name in keys), None)


def optional_name(value: Any) -> str | None:
    return None if blank(value) else str(value)


def read_call(call: Any) -> Iterator[Piece]:
    """A call, and its result if the format stores the two together. A call of no known shape is kept as JSON."""
    if not isinstance(call, dict):
        yield ToolCall("", written(call))
        return
    rest = inspect_ai.convert_call(without(call))
    call_id = optional_name(_take(rest, ID_KEYS))
    if (inner := _take(rest, ("function", "custom"), dict)) is not None:
        inner = without(inner, "id", "type", "index")
        name = inner.pop("name", None)
        if name is not None and list(inner) in ([], ["arguments"], ["input"]):
            yield ToolCall(str(name), "".join(map(written, inner.values())), call_id)
            yield from leftovers(rest)
        else:
            yield ToolCall("", written(call))
        return
    name = _take(rest, NAME_KEYS, str) or kind_of(rest).removeprefix("tool_").removesuffix("_call")
    if not name or not is_word(str(rest.get("type", ""))):
        yield ToolCall("", written(call))
        return
    outputs = {key: rest.pop(key) for key in list(rest) if key in (*OUTPUT_KEYS, "error")}
    if (arguments := _take(rest, ARGUMENT_KEYS)) is None:  # a provider's own tool has fields in their place
        refuse_media(rest)
        arguments = {key: rest.pop(key) for key in list(rest) if not is_bookkeeping_key(key)} or ""
    yield ToolCall(name, written(arguments), call_id)
    yield from leftovers(rest)
    if not all(map(blank, outputs.values())):
        yield _result({"call_id": call_id, **outputs})


def _result(part: dict[str, Any]) -> Message:
    rest = without(part)
    call_id, name = optional_name(_take(rest, ID_KEYS)), optional_name(_take(rest, NAME_KEYS, str))
    pieces = [*read_content(_take(rest, ("content", *OUTPUT_KEYS, "tool_output", "text")), "tool"), *leftovers(rest)]
    flat: list[Piece] = [Text("content", p.text) if isinstance(p, Message) else p for p in pieces]
    return join_pieces("tool", flat, name=name, call_id=call_id)

"""OpenTelemetry's GenAI spans, as OTLP JSON and as the SDK's `to_json` writes them: one row for each span."""

import re
from collections.abc import Iterator
from typing import Any

from probeline.data.formats.unknown import objects_under, without

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
OLDER_NAMES = {
    "gen_ai.prompt": INPUT,
    "gen_ai.completion": OUTPUT,
    "llm.input_messages": INPUT,
    "llm.output_messages": OUTPUT,
    "llm.request.functions": "gen_ai.tool.definitions",
}
NUMBERED = re.compile(rf"({'|'.join(map(re.escape, OLDER_NAMES))})\.(\d+\..+)")
MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")


def is_export(cells: dict[str, Any]) -> bool:
    return isinstance(cells.get("resourceSpans") or cells.get("resource_spans"), list)


def spans_of(export: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for resource in objects_under(export, "resourceSpans", "resource_spans"):
        for scope in objects_under(resource, "scopeSpans", "scope_spans"):
            yield from objects_under(scope, "spans")


def is_span(cells: dict[str, Any]) -> bool:
    if "attributes" in cells and "name" in cells:
        context = cells.get("context")
        return not {"spanId", "span_id"}.isdisjoint([*cells, *(context if isinstance(context, dict) else ())])
    return "gen_ai.prompt" in cells or "gen_ai.prompt.0.role" in cells or "llm.input_messages.0.message.role" in cells


def span_cells(span: dict[str, Any]) -> dict[str, Any] | None:
    """A span as a row, in the group of its conversation or trace. None if it recorded no message and no call."""
    cells = _attributes(span) if "attributes" in span else dict(span)
    for event in objects_under(span, "events"):
        fields = _attributes(event)
        if named := MESSAGE_EVENT.fullmatch(str(event.get("name"))):
            said = {key.removeprefix("gen_ai.event."): value for key, value in without(fields, "gen_ai.system").items()}
            turn = {"role": named[1] or "assistant", "content": None} | said
            cells.setdefault("events.input_messages" if named[1] else "events.output_messages", []).append(turn)
        elif str(event.get("name")).startswith("gen_ai."):
            cells |= fields
    cells = _with_current_names(cells)
    if "gen_ai.tool.call.arguments" in cells or "gen_ai.tool.call.result" in cells:
        call = {key: cells.pop(f"gen_ai.tool.call.{key}", None) for key in ("id", "arguments", "result")}
        cells.setdefault("messages", [{"type": "tool_call", "name": cells.get("gen_ai.tool.name"), **call}])
    if not any(cells.get(key) for key in (INPUT, OUTPUT, "messages", "gen_ai.system_instructions")):
        return None
    ids = span | (span["context"] if isinstance(span.get("context"), dict) else {})
    group = cells.get("gen_ai.conversation.id") or ids.get("traceId") or ids.get("trace_id")
    return without({"id": ids.get("spanId") or ids.get("span_id"), "group": group, "span": span.get("name")}) | cells


def _with_current_names(cells: dict[str, Any]) -> dict[str, Any]:
    """Older instrumentations spread a list over keys such as `gen_ai.prompt.0.content`, or over events."""
    renamed: dict[str, Any] = {}
    lists: dict[str, dict[str, Any]] = {}
    events = {"events.input_messages": INPUT, "events.output_messages": OUTPUT}
    for key, value in cells.items():
        if numbered := NUMBERED.fullmatch(key):
            lists.setdefault(OLDER_NAMES[numbered[1]], {})[numbered[2]] = value
        else:
            name = (OLDER_NAMES | events).get(key, key)
            renamed[key if name in cells else name] = value
    for name, flat in lists.items():
        renamed[f"older.{name}" if name in renamed else name] = _nested(flat)
    return renamed


def _nested(flat: dict[str, Any]) -> Any:
    """Dotted keys as objects, and numbered keys as lists."""
    groups: dict[str, dict[str, Any]] = {}
    values = {}
    for key, value in flat.items():
        first, dot, rest = key.partition(".")
        if dot and first not in flat and key.count(".") < 20:
            groups.setdefault(first, {})[rest] = value
        else:
            values[key] = value
    values |= {key: _nested(group) for key, group in groups.items()}
    if all(key.isdecimal() for key in values):
        return [values[key] for key in sorted(values, key=int)]
    wrapped = values.keys() & {"message", "tool_call", "message_content"}  # OpenInference wraps each item
    return values[wrapped.pop()] if wrapped and len(values) == 1 else values


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    if isinstance(holder.get("attributes"), dict):
        return dict(holder["attributes"])
    return _pairs(holder, "attributes")


def _pairs(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects_under(holder, key)}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    if not isinstance(typed, dict) or len(typed) != 1:
        return typed or None
    ((kind, value),) = typed.items()
    if kind.startswith("array") and isinstance(value, dict):
        return [_value(item) for item in objects_under(value, "values")]
    return _pairs(value, "values") if kind.startswith("kvlist") and isinstance(value, dict) else value

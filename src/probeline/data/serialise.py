"""A row as a JSON object, and back."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from probeline.data.rows import Mark, Message, Row, ToolCall
from probeline.data.values import plain

OPTIONAL = ("label", "split", "group", "dataset", "kind", "digest")


def to_record(row: Row) -> dict[str, Any]:
    """A JSON-safe object that `from_record` turns back into the row, and that `read_rows` reads too."""
    record: dict[str, Any] = {"id": row.id, "messages": row.messages}
    record.update((name, value) for name in OPTIONAL if (value := getattr(row, name)) is not None)
    if row.marks:
        record["marks"] = list(map(asdict, row.marks))
    if row.extra:
        # Nested, since after column mapping an extra column may itself be called "text" or "label".
        record["extra"] = row.extra
    return plain(record, depth=-1)


def json_lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(to_record(row)) + "\n" for row in rows)


def from_record(record: Mapping[str, Any]) -> Row:
    """The row that `to_record` was given. Nothing is checked; users' input goes through `read_rows`."""
    return Row(
        id=record["id"],
        messages=tuple(map(_message, record["messages"])),
        extra=record.get("extra", {}),
        marks=tuple(Mark(**mark) for mark in record.get("marks", ())),
        **{name: record.get(name) for name in OPTIONAL},
    )


def _message(saved: Mapping[str, Any]) -> Message:
    return Message(
        saved["role"],
        saved["content"],
        reasoning=saved.get("reasoning_content", ""),
        calls=tuple(ToolCall(**call["function"], id=call.get("id")) for call in saved.get("tool_calls", ())),
        name=saved.get("name"),
        call_id=saved.get("tool_call_id"),
        tools=saved.get("tools"),
        sampled_ids=tuple(saved.get("sampled_ids", ())),
    )

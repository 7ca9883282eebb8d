"""A row as a JSON object, and back."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from probeline.data.rows import Mark, Message, Row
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
        messages=tuple(Message(message["role"], message["content"]) for message in record["messages"]),
        extra=record.get("extra", {}),
        marks=tuple(Mark(**mark) for mark in record.get("marks", ())),
        **{name: record.get(name) for name in OPTIONAL},
    )

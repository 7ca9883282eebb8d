"""Logs with one message a line, joined into one record for each session."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.columns import FIELDS, Columns, chosen, names_of
from probeline.data.formats import agent_logs
from probeline.data.formats.cells import holds_messages
from probeline.data.formats.headers import content_of
from probeline.data.formats.messages import is_message, read_turns
from probeline.data.formats.unknown import key_name, texts_in, without
from probeline.data.labels import KINDS
from probeline.data.readers.records import Record
from probeline.data.readers.text import LONGEST_ROW, TOO_LONG
from probeline.data.values import blank, fold, show

SESSION_KEYS = ("session_id", "conversation_id", "thread_id", "chat_id", "dialogue_id", "session", "trace_id", "run_id")
LONGEST_PAUSE = 20_000_000
"""A session is complete once this many characters of other sessions have followed its last line."""
OPENING_EVENTS = 1000
"""If so many lines hold no message, they are the rows of a table."""


@dataclass
class Session:
    name: Any
    start: int
    end: int = 0
    size: int = 0
    lines: list[Record] = field(default_factory=list)


def join_sessions(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """Join the lines that are messages, and the events among them. Other records pass through."""
    text_column, labels = chosen(columns, "text"), names_of(columns, "label")
    sessions: OrderedDict[str | None, Session] = OrderedDict()
    finished: set[str | None] = set()
    position, latest = 0, None
    for record in records:
        cells = record.cells
        name = _session_name(cells, columns) if _may_be_a_line(cells) else None
        if not _is_line(cells, name, str(name) in sessions or None in sessions, text_column, labels):
            if None in sessions:
                yield from _joined(sessions.pop(None), columns)
            yield record
            continue
        # A line without a session's name belongs to the session of the line before it.
        key = str(name) if name is not None else latest if latest in sessions else None
        if key in finished:
            raise ProbelineError(
                f"{record.place}: the session {show(name)} goes on after more than {LONGEST_PAUSE:,} characters of "
                "other sessions. Sort the lines by session."
            )
        if key not in sessions:
            sessions[key] = Session(name, position)
            if key is not None and None in sessions and not _has_messages(sessions[None]):
                sessions[key].lines = sessions.pop(None).lines  # the events that open a log
        size = len(str(cells))
        position += size
        session, latest = sessions[key], key
        session.end = position
        session.lines.append(record)
        session.size += size
        if session.size > LONGEST_ROW:
            raise ProbelineError(
                f"{session.lines[0].place}: the conversation that starts here is too long: {TOO_LONG}."
            )
        sessions.move_to_end(key)
        if key is None and len(session.lines) == OPENING_EVENTS and not _has_messages(session):
            yield from sessions.pop(key).lines
        while sessions and position - next(iter(sessions.values())).end > LONGEST_PAUSE:
            key, session = sessions.popitem(last=False)
            finished |= {key} - {None}
            yield from _joined(session, columns)
    for session in sorted(sessions.values(), key=lambda each: each.start):
        yield from _joined(session, columns)


def _may_be_a_line(cells: dict[str, Any]) -> bool:
    """A quick test that most rows of a table fail."""
    return "messages" not in cells and ("text" not in cells or "role" in cells or "type" in cells or "from" in cells)


def _is_line(cells: dict[str, Any], name: Any, in_a_log: bool, text_column: str | None, labels: Iterable[str]) -> bool:
    if not _may_be_a_line(cells):
        return False
    headers = set(map(fold, cells))
    if text_column in headers or any(content_of(key) == "main" and holds_messages(cells[key]) for key in cells):
        return False
    if (name is None or "text" in headers) and not headers.isdisjoint(labels):
        return False
    if is_message(cells):
        # A table of prompts may have a column `type` that says "reasoning" or "tool_use".
        if any(content_of(key) == "prompt" for key in cells) and "name" not in cells:
            return False
        # A table with a `role` column beside its `text` has a row on each line, unless a session ties them.
        return name is not None or "text" not in headers or (in_a_log and "role" not in cells)
    holds_a_row = any(content_of(key) in ("main", "prompt", "transcript", "response") for key in cells)
    is_event = isinstance(cells.get("type") or cells.get("event"), str)
    return is_event and (in_a_log or not holds_a_row) and not any(map(holds_messages, cells.values()))


def _session_name(cells: dict[str, Any], columns: Columns) -> Any:
    names = {key_name(key): value for key, value in cells.items() if type(value) in (str, int, float)}
    keys = (key_name(chosen(columns, "id") or ""), *SESSION_KEYS)
    if cells.get("type") == "session_meta" and isinstance(cells.get("payload"), dict):  # Codex
        return cells["payload"].get("id")
    return next((names[key] for key in keys if not blank(names.get(key))), None)


def _has_messages(session: Session) -> bool:
    return any(is_message(line.cells) for line in session.lines)


def _joined(session: Session, columns: Columns) -> Iterator[Record]:
    """The session as one record. Lines among which there is no message are not a log, and pass through."""
    if not _has_messages(session):
        yield from session.lines
        return
    cells: dict[str, Any] = {}
    wanted = {name: field for field in FIELDS if field != "id" for name in names_of(columns, field)}
    lines = []
    for place, line in session.lines:
        about = [key for key, value in line.items() if _is_about_the_row(wanted.get(fold(key)), value, columns)]
        for key in about:
            if not blank(line[key]) and cells.setdefault(key, line[key]) != line[key]:
                raise ProbelineError(
                    f"{place}: the {key} is {show(line[key])}, but {show(cells[key])} earlier in the same "
                    "conversation. Give it one value, or read each line alone with --text-column."
                )
        ties = [key for key, value in line.items() if session.name is not None and value == session.name]
        ties = [key for key in ties if key_name(key) in SESSION_KEYS or fold(key) == chosen(columns, "id")]
        lines.append(Record(place, {key: value for key, value in line.items() if key not in about + ties}))
    if session.name is not None:
        cells.setdefault(chosen(columns, "id") or "id", session.name)
    yield Record(lines[0].place, cells | {"messages": _turns(lines)})


def _is_about_the_row(field: str | None, value: Any, columns: Columns) -> bool:
    """Messages have a `kind` of their own in some logs."""
    return field is not None and (field != "kind" or columns.kind_column is not None or str(value) in KINDS)


def _turns(lines: list[Record]) -> list[Any]:
    """The messages, and as system messages the text of other events, unless a message says the same."""
    are_messages = [is_message(line.cells) for line in lines]
    if all(are_messages):
        return [line.cells for line in lines]
    place, turns = "", []
    try:
        said = set()
        for (place, cells), is_turn in zip(lines, are_messages, strict=True):  # noqa: B007
            if is_turn:
                read_turns(cells)
                said |= {text.strip() for text in texts_in(cells, "metadata")}
        for (place, cells), is_turn in zip(lines, are_messages, strict=True):  # noqa: B007
            if is_turn:
                turns.append(cells)
            elif not agent_logs.is_title(cells):
                texts = dict.fromkeys(text for text in texts_in(without(cells, "cwd"), "metadata"))
                if new := [text for text in texts if text.strip() not in said]:
                    turns.append({"role": "system", "content": "\n".join(new)})
                    said |= {text.strip() for text in new}
    except ProbelineError as error:
        raise ProbelineError(f"{place}: {error}.") from None
    return turns

"""The conversations of one source, read record by record, with a log of the columns that they came from."""

from collections.abc import Collection
from typing import Any

from probeline._util.errors import some
from probeline._util.progress import log
from probeline.data.columns import FIELDS, Columns, chosen, names_of
from probeline.data.formats.cells import turns_in
from probeline.data.formats.headers import content_of
from probeline.data.formats.messages import read_turns, with_system
from probeline.data.formats.selection import Selection
from probeline.data.rows import Message
from probeline.data.values import fold, show

USUAL_HEADERS = ("prompt", "instruction", "question", "input", "contents", "dialogue", "transcript")


def expected_headers(columns: Columns) -> tuple[str, ...]:
    """Folded headers, one of which a table of conversations usually has."""
    return names_of(columns, "text") + (USUAL_HEADERS if columns.text_column is None else ())


class ConversationReader:
    """Reads the records of one source, one at a time. `source` is its name in the log."""

    def __init__(self, source: str, columns: Columns, *, in_memory: bool = False) -> None:
        self.source = source
        self.named = {field: chosen(columns, field) for field in ("text", "system", "response")}
        self.reserved = {name for field in FIELDS for name in names_of(columns, field)}
        self._plain_headers: set[tuple[str, ...]] = set()
        # A monitor reads a list for every request, so the usual columns of a list are not worth a line.
        self._logged: set[str] = {show("text"), show("messages")} if in_memory else set()
        self._has_logged = False

    def read(self, cells: dict[str, Any]) -> tuple[tuple[Message, ...], Collection[str]]:
        """The record's messages, and the headers that they used. An error does not name the record's place."""
        if tuple(cells) in self._plain_headers and (header := _only_conversation(cells)):
            cell = cells[header] if header == "text" else turns_in(cells[header], header)
            return with_system(read_turns(cell), None, None), (header,)
        record = Selection(cells, self.named, self.reserved)
        messages = record.conversation()
        self._log(record, cells)
        used = record.used_headers()
        has_no_options = all(name is None for name in self.named.values())
        if (
            has_no_options
            and len(used) == 1
            and sum(content_of(header) not in ("other", "note") for header in cells) == 1
        ):
            self._plain_headers = {tuple(cells)}
        return messages, used

    def _log(self, record: Selection, cells: dict[str, Any]) -> None:
        """Say which columns are read: for the first record, and again if a later one adds a column."""
        names = list(dict.fromkeys(cell.name for cell in record.read))
        if new := [name for name in names if name not in self._logged]:
            if self._has_logged:
                log.info("%s: also reading %s.", self.source, some(new, 10))
            else:
                used = {cell.header for cell in record.read + record.empty}
                fields = self.reserved.union(FIELDS)
                others = [show(header) for header in cells if header not in used and fold(header) not in fields]
                unread = f" Not read as text: {some(others, 10)}." if others else ""
                log.info("%s: reading %s.%s", self.source, some(names, 10), unread)
            self._logged.update(new)
            self._has_logged = True
        for cell in record.passed_over:
            if f"not {cell.name}" not in self._logged:
                self._logged.add(f"not {cell.name}")
                log.warning("%s: %s is not read, since --text-column names another column.", self.source, cell.name)


def _only_conversation(cells: dict[str, Any]) -> str | None:
    """`text` or `messages`, if no other cell could hold a structure."""
    header = "text" if "text" in cells else "messages"
    for key, value in cells.items():
        is_structure = isinstance(value, list | dict) or (type(value) is str and value.lstrip().startswith(("[", "{")))
        if is_structure and key != header and content_of(key) != "note":
            return None
    return header if isinstance(cells.get(header), str | list) else None

"""Which cells of a record make up its conversation."""

from collections.abc import Collection
from typing import Any

from probeline._util.errors import ProbelineError, some
from probeline.data.columns import CONVERSATION_COLUMNS, Columns, filled_header, names_of
from probeline.data.formats.messages import decoded, read_messages
from probeline.data.rows import Message
from probeline.data.values import blank, fold, show


def expected_headers(columns: Columns) -> tuple[str, ...]:
    """Folded headers, one of which a table of conversations has."""
    return names_of(columns, "text")


class ConversationReader:
    """Reads the records of one source, one at a time. `source` is its name in the log."""

    def __init__(self, source: str, columns: Columns) -> None:
        self.source = source
        self.names = names_of(columns, "text")

    def read(self, cells: dict[str, Any]) -> tuple[tuple[Message, ...], Collection[str]]:
        """The record's messages, and the headers that they used. An error does not name the record's place."""
        used = [header for header in cells if fold(header) in self.names]
        if not used:
            raise ProbelineError(
                f"the row has no column {' or '.join(map(show, self.names[:2] or ['text']))}. "
                f"Its columns are {some([show(header) for header in cells], 30)}. "
                "Name the right one with --text-column"
            )
        header = filled_header(cells, used, "text")
        if header is None:
            return read_messages(""), used
        cell = cells[header]
        is_chat = fold(header) in CONVERSATION_COLUMNS or isinstance(cell, list)
        context = {}
        for key, value in cells.items():
            name = fold(key)
            # Beside plain text, a word under "system" or "tools" is a note about the row, not a prompt.
            defines_tools = name in ("tools", "functions") and (is_chat or isinstance(value, list))
            if key not in used and (defines_tools or (name == "system" and is_chat)):
                used.append(key)
                if not blank(value := decoded(value) if defines_tools else value):
                    context[name] = value
        tools = [context[name] for name in ("tools", "functions") if name in context]
        definitions = tools[0] if len(tools) == 1 else tools or None
        return read_messages(decoded(cell) if is_chat else cell, context.get("system"), definitions), used

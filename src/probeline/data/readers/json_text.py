"""JSON and JSON Lines. One reader serves both, as either is saved under both names."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.readers.tables import Items, table_items
from probeline.data.readers.text import LONGEST_ROW, TOO_LONG
from probeline.data.values import JSON, TOO_DEEP

LONGEST_DOCUMENT = 512_000_000
"""The characters of a .json file that is one object, such as {"data": [...]}, which is parsed whole."""
DOCUMENT_TOO_LONG = f"the object has over {LONGEST_DOCUMENT:,} characters, which is the limit. Save it as JSON Lines"
# Files joined with `cat` hold byte-order marks between their lines.
NOT_SPACE = re.compile(r"[^\s\ufeff]")
LONGEST_TOKEN = 16
"""An error this near the end of the text may only mean that an escape or a word such as `false` is cut."""


def read_json(blocks: Iterable[str], name: str, expect: Collection[str], *, document: bool = False) -> Items:
    """Each top-level value is a row, unless the only one is an array or, in a `document`, an object."""
    parser = _Parser(blocks, name)
    opening, place = parser.peek(), parser.place
    if opening == "[":
        elements, head = parser.elements(), []
        # An array that outgrows a row can only be the table, so it is not held until its end.
        for element in elements:
            head.append(element)
            if parser.consumed > LONGEST_ROW:
                break
        is_long = parser.consumed > LONGEST_ROW
        if is_long or not parser.peek():
            yield from table_items(chain(head, elements), f"{name}, ", expect)
            if parser.peek():
                raise ProbelineError(f"{place}: {TOO_LONG}.")
        else:
            yield place, head
    elif opening == "{" and document:
        value = parser.value(LONGEST_DOCUMENT, DOCUMENT_TOO_LONG)
        yield from [(place, value)] if parser.peek() else table_items(value, f"{name}, ", expect)
    yield from parser.values()


def json_values(text: str, name: str) -> Items:
    """Each top-level value of a text."""
    return _Parser([text], name).values()


class _Parser:
    """Parses values out of blocks of text, and holds little more than the current one."""

    def __init__(self, blocks: Iterable[str], name: str) -> None:
        self._blocks, self._name = iter(blocks), name
        self._text, self._at, self._line = "", 0, 1
        self.consumed = 0

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        limit = self.consumed + LONGEST_ROW
        while not (found := NOT_SPACE.search(self._text, self._at)):
            self._advance(len(self._text))
            if self.consumed > limit:
                raise ProbelineError(f"{self.place}: {TOO_LONG}.")
            if (block := next(self._blocks, None)) is None:
                return ""
            self._text, self._at = block, 0
        self._advance(found.start())
        return found[0]

    def values(self) -> Items:
        while self.peek():
            yield self.place, self.value()

    def elements(self) -> Iterator[Any]:
        """The values of the array that starts here."""
        self._advance(self._at + 1)
        for position in count():
            if (mark := self.peek()) == "]":
                break
            if position:
                if mark != ",":
                    raise self._invalid("Expecting ',' or ']'", self._at)
                self._advance(self._at + 1)
                self.peek()
            yield self.value(ends_line=False)
        self._advance(self._at + 1)

    def value(self, longest: int = LONGEST_ROW, too_long: str = TOO_LONG, *, ends_line: bool = True) -> Any:
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < LONGEST_TOKEN and "\n" not in self._text[error.pos :]
                cause, at = error.msg, error.pos
                if not (near_end or cause.startswith("Unterminated string")):
                    raise self._invalid(cause, at) from None
            except RecursionError:
                raise ProbelineError(f"{self.place}: {TOO_DEEP}.") from None
            except ValueError as error:
                raise ProbelineError(f"{self.place}: {error}.") from None
            else:
                if end - self._at > longest:
                    raise ProbelineError(f"{self.place}: {too_long}.")
                self._advance(end)
                return value
            if not self._extend(longest, too_long, ends_line):
                raise self._invalid(cause, at)

    def _extend(self, longest: int, too_long: str, ends_line: bool) -> bool:
        """Read on until the value may be whole. False if the text has ended."""
        pieces = [self._text[self._at :]]
        size = held = len(pieces[0])
        one_line = ends_line and "\n" not in pieces[0]
        for block in self._blocks:
            if size > longest:
                raise ProbelineError(f"{self.place}: {too_long}.")
            pieces.append(block)
            size += len(block)
            # A line is parsed as soon as it ends, for a slow pipe. Doubling keeps the time of any other value linear.
            if "\n" in block if one_line else size >= min(2 * held, longest) or block.endswith("\n}\n"):
                break
        if size > held:
            self._text, self._at = "".join(pieces), 0
        return size > held

    def _advance(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self.consumed += end - self._at
        self._at = end

    def _invalid(self, cause: str, at: int) -> ProbelineError:
        lines = self._text.count("\n", self._at, at)
        near = self._text[at : at + 20].partition("\n")[0]
        where = (f" on line {self._line + lines}" if lines else "") + (f", at {near!r}" if near else "")
        cause = cause.removesuffix(" at").removesuffix(" starting")
        return ProbelineError(f"{self.place}: this is not valid JSON ({cause}{where}). Correct or remove it.")

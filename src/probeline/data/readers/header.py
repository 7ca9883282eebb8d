"""Finding the header of a CSV file or a sheet, below any title."""

from collections.abc import Collection
from itertools import dropwhile
from typing import NamedTuple

from probeline.data.readers.tables import require_unique
from probeline.data.values import fold

HEADER_WITHIN = 20
"""The header is among this many first rows."""


class GridRow(NamedTuple):
    line: int
    cells: list[str]


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def column_names(cells: list[str], place: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    require_unique(names, place)
    return names


def below_title(top: list[GridRow]) -> GridRow:
    """The first row, unless it is one cell above a table of several rows that are all as wide."""
    table = list(dropwhile(lambda row: filled(row.cells) == 1, top))
    even = len(table) > 2 and len({len(row.cells) for row in table}) == 1
    return table[0] if even and filled(table[0].cells) == len(table[0].cells) else top[0]


def named_row(top: list[GridRow], expect: Collection[str]) -> GridRow | None:
    """The row that names an expected column, among the first rows that are not blank."""
    named = [at for at, row in enumerate(top) if any(fold(cell).strip('"') in expect for cell in row.cells)]
    if not named:
        return None
    # The title may itself be "Conversations". Then the next row is the header, and the rest are as wide.
    widths = [len(row.cells) for row in top[1:]]
    titled = named[:2] == [0, 1] and filled(top[0].cells) == 1 < filled(top[1].cells)
    at = 1 if titled and len(widths) > 1 and min(widths) == widths[0] else named[0]
    header, above = top[at], top[:at]
    # What stands above must be a title, and not a table in which some cell happens to say "text".
    notes = [row for row in above if not row.cells[0].startswith(("# ", "sep="))]
    narrower = all(filled(row.cells) < filled(header.cells) for row in notes)
    return header if narrower or (at <= 3 and above[-1].line < header.line - 1) else None

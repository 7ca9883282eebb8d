"""CSV and TSV, as spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.values import fold, unique

LONGEST_CELL = 2**31 - 1
UNIT_SEPARATOR = "\x1f"
HEADER_WITHIN = 20
"""The header is among this many first rows."""
QUOTING = 'Put double quotes around a cell that holds a separator, a line break or a quote, and write " as ""'


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_delimited(
    text: str, name: str, separator: str, expect: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place and the cells of each row that is not blank. `separator` is the likeliest one."""
    csv.field_size_limit(LONGEST_CELL)  # the default refuses cells above 128 kB
    lines = io.StringIO(text).readlines()
    header = _find_header(lines, separator, expect)
    if header is None:
        return
    if any(line.strip() for line in lines[: header.line - 1]):
        log.info("%s: the header is on line %d; what stands above it is skipped.", name, header.line)
    # Under the header "text, label" the space is part of the separator.
    spaced = len(header.cells) > 1 and all(cell[:1] == " " for cell in header.cells[1:])
    spaced = spaced and header.cells[0] == header.cells[0].strip()
    # With one column nothing separates, and programs differ in whether they quote a comma.
    separator = header.separator if len(header.cells) > 1 else UNIT_SEPARATOR
    reader = csv.reader(lines[header.line - 1 :], delimiter=separator, strict=True, skipinitialspace=spaced)
    line = header.line
    try:
        names = _names(next(reader))
        line = header.line + reader.line_num
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < len(names) or _filled(cells[len(names) :]):
                    raise csv.Error(f"the row has {len(cells)} cells and the header has {len(names)}")
                yield f"{name}, line {line}", dict(zip(names, cells, strict=False))
            line = header.line + reader.line_num
    except csv.Error as error:
        cause = str(error).replace("unexpected end of data", "a quote is opened and never closed")
        raise ProbelineError(f"{name}, line {line}: {cause}. {QUOTING}.") from None
    except ProbelineError as error:
        raise ProbelineError(f"{name}, line {line}: {error}.") from None


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return list(unique([(name or f"column {number}", None) for number, name in enumerate(names, 1)]))


def _find_header(lines: list[str], likeliest: str, expect: Collection[str]) -> Header | None:
    """The first row that names an expected column, or else the first row, under the separator that fits."""
    tops = [top for separator in dict.fromkeys(likeliest + ",;\t|") if (top := _top_rows(lines, separator))]
    named = [header for top in tops if (header := _named_row(top, expect))]
    if named:
        return min(named, key=lambda row: (len(row.cells) == 1, row.line, -len(row.cells)))
    # Under a wrong separator a blank row such as ";;" looks filled, so the latest first row is the true one.
    return max(map(_below_title, tops), key=lambda row: (row.line, len(row.cells)), default=None)


def _below_title(top: list[Header]) -> Header:
    """The first row, unless it is one cell above a table of several rows that are all as wide."""
    table = list(dropwhile(lambda row: _filled(row.cells) == 1, top))
    even = len(table) > 2 and len({len(row.cells) for row in table}) == 1
    return table[0] if even and _filled(table[0].cells) == len(table[0].cells) else top[0]


def _top_rows(lines: list[str], separator: str) -> list[Header]:
    reader = csv.reader(lines, delimiter=separator)
    rows, line = [], 1
    for cells in islice(reader, HEADER_WITHIN):
        if _filled(cells):
            rows.append(Header(line, separator, cells))
        line = reader.line_num + 1
    return rows


def _named_row(top: list[Header], expect: Collection[str]) -> Header | None:
    named = [at for at, row in enumerate(top) if any(fold(cell).strip('"') in expect for cell in row.cells)]
    if not named:
        return None
    # The title may itself be "Conversations". Then the next row is the header, and the rest are as wide.
    widths = [len(row.cells) for row in top[1:]]
    titled = named[:2] == [0, 1] and _filled(top[0].cells) == 1 < _filled(top[1].cells)
    at = 1 if titled and len(widths) > 1 and min(widths) == widths[0] else named[0]
    header, above = top[at], top[:at]
    # What stands above must be a title, and not a table in which some cell happens to say "text".
    notes = [row for row in above if not row.cells[0].startswith(("# ", "sep="))]
    narrower = all(_filled(row.cells) < _filled(header.cells) for row in notes)
    return header if narrower or (at <= 3 and above[-1].line < header.line - 1) else None

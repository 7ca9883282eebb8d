"""CSV and TSV, as spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from probeline.data.values import fold, unique
from probeline.errors import ProbelineError
from probeline.progress import log

LONGEST_CELL = 2**31 - 1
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
    reader = csv.reader(
        lines[header.line - 1 :], delimiter=header.separator, strict=True, skipinitialspace=spaced
    )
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
    firsts, named = [], []
    for separator in dict.fromkeys(likeliest + ",;\t|"):
        reader = csv.reader(lines, delimiter=separator)
        above: list[Header] = []
        line = 1
        for cells in islice(reader, HEADER_WITHIN):
            row = Header(line, separator, cells)
            line = reader.line_num + 1
            if not _filled(cells):
                continue
            if not above:
                firsts.append(row)
            if any(fold(cell.strip().strip('"')) in expect for cell in cells):
                if _only_titles(above, row):
                    named.append(row)
                break
            above.append(row)
    if named:
        return min(named, key=lambda row: (row.line, -len(row.cells)))
    # Under a wrong separator a blank row such as ";;" looks filled, so the latest first row is the true one.
    return max(firsts, key=lambda row: (row.line, len(row.cells)), default=None)


def _only_titles(above: list[Header], header: Header) -> bool:
    """Whether the rows above are a title, and not a table in which some cell happens to say "text"."""
    narrower = all(_filled(row.cells) < _filled(header.cells) for row in above)
    return narrower or (len(above) <= 3 and above[-1].line < header.line - 1)

"""CSV and TSV, as spreadsheets save them."""

import csv
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.readers.header import HEADER_WITHIN, GridRow, below_title, column_names, filled, named_row
from probeline.data.readers.text import LONGEST_ROW, TOO_LONG, split_lines

SEPARATORS = {".csv": ",", ".tsv": "\t"}
UNIT_SEPARATOR = "\x1f"
QUOTING = 'Put double quotes around a cell that holds a separator, a line break or a quote, and write " as ""'


def read_delimited(
    blocks: Iterable[str], name: str, separator: str, expect: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place and the cells of each row that is not blank. `separator` is the likeliest one."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))  # the default refuses cells above 128 kB
    found, lines = _find_header(split_lines(blocks, name), separator, expect)
    if found is None:
        return
    separator, header = found
    if "".join(islice(lines, header.line - 1)).strip():
        log.info("%s: the header is on line %d; what stands above it is skipped.", name, header.line)
    # Under the header "text, label" the space is part of the separator.
    spaced = len(header.cells) > 1 and all(cell[:1] == " " for cell in header.cells[1:])
    spaced = spaced and header.cells[0] == header.cells[0].strip()
    # With one column nothing separates, and programs differ in whether they quote a comma.
    separator = separator if len(header.cells) > 1 else UNIT_SEPARATOR
    line, size = header.line, 0

    def counted() -> Iterator[str]:
        nonlocal size
        for text in lines:
            if (size := size + len(text)) > LONGEST_ROW:
                raise ProbelineError(f"{name}, line {line}: {TOO_LONG}, or close its quote.")
            yield text

    reader = csv.reader(counted(), delimiter=separator, strict=True, skipinitialspace=spaced)
    try:
        names = column_names(next(reader), f"{name}, line {line}")
        line = header.line + reader.line_num
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < len(names) or filled(cells[len(names) :]):
                    raise csv.Error(f"the row has {len(cells)} cells and the header has {len(names)}")
                yield f"{name}, line {line}", dict(zip(names, cells, strict=False))
            line, size = header.line + reader.line_num, 0
    except csv.Error as error:
        cause = str(error).replace("unexpected end of data", "a quote is opened and never closed")
        raise ProbelineError(f"{name}, line {line}: {cause}. {QUOTING}.") from None


def _find_header(
    lines: Iterator[str], likeliest: str, expect: Collection[str]
) -> tuple[tuple[str, GridRow] | None, Iterator[str]]:
    """The separator and the header, if there is any row, and all the lines again."""
    separators = list(dict.fromkeys(likeliest + ",;\t|"))
    # A first line that is plainly the header is taken at once, so that a slow pipe is not waited for.
    first = list(islice(lines, 1))
    found = _header({each: _top_rows(first, each) for each in separators}, expect)
    if found and filled(found[1].cells) > 1 and named_row([found[1]], expect) and first[0].count('"') % 2 == 0:
        return found, chain(first, lines)
    again, *copies = tee(chain(first, lines), len(separators) + 1)
    tops = {each: _top_rows(copy, each) for each, copy in zip(separators, copies, strict=True)}
    return _header(tops, expect), again


def _header(tops: dict[str, list[GridRow]], expect: Collection[str]) -> tuple[str, GridRow] | None:
    """The first row that names an expected column, or else the first row, under the separator that fits."""
    if named := [(separator, row) for separator, top in tops.items() if (row := named_row(top, expect))]:
        return min(named, key=lambda each: (len(each[1].cells) == 1, each[1].line, -len(each[1].cells)))
    # Under a wrong separator a blank row such as ";;" looks filled, so the latest first row is the true one.
    firsts = [(separator, below_title(top)) for separator, top in tops.items() if top]
    return max(firsts, key=lambda each: (each[1].line, len(each[1].cells)), default=None)


def _top_rows(lines: Iterable[str], separator: str) -> list[GridRow]:
    reader = csv.reader(lines, delimiter=separator)
    rows, line = [], 1
    # Under a wrong separator a quote may stay open until the cell is too long.
    with suppress(csv.Error):
        for cells in islice(reader, HEADER_WITHIN):
            if filled(cells):
                rows.append(GridRow(line, cells))
            line = reader.line_num + 1
    return rows

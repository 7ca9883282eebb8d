"""Excel workbooks. Cells are read as text, so a sheet gives the same rows as its CSV."""

import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data.labels import SPLITS
from probeline.data.readers.header import HEADER_WITHIN, GridRow, below_title, column_names, filled, named_row
from probeline.data.readers.tables import Items
from probeline.data.values import fold, show

FREE_BYTES, BYTES_PER_BYTE = 50_000_000, 100
"""How far a workbook, which is a zip file of XML, may expand."""
# XML parsers raise subclasses of SyntaxError.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, TypeError, ValueError)


class Sheet(NamedTuple):
    title: str
    header: GridRow
    rows: Iterator[GridRow]
    is_named: bool
    """Whether the header has an expected column."""


def read_workbook(path: Path, expect: Collection[str]) -> Items:
    """The rows of each visible sheet that has an expected column, or else of the first that is not empty."""
    try:
        with path.expanduser().open("rb") as file:
            sheets = list(_sheets(file, path, expect))
            tables = [sheet for sheet in sheets if sheet.is_named] or sheets[:1]
            are_splits = len(tables) > 1 and all(fold(sheet.title) in SPLITS for sheet in tables)
            for sheet in sheets:
                if sheet in tables:
                    yield from _items(sheet, f"{path}, sheet {show(sheet.title)}", are_splits)
                else:
                    log.warning("%s: the sheet %s has no known column, and is skipped.", path, show(sheet.title))
    except ProbelineError:
        raise
    except DAMAGE as error:
        raise ProbelineError(
            f"{path} is not a whole Excel workbook ({error}). Save it again as .xlsx, without a password."
        ) from None


def _sheets(file: BinaryIO, path: Path, expect: Collection[str]) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
    if size > max(FREE_BYTES, BYTES_PER_BYTE * path.expanduser().stat().st_size):
        raise ProbelineError(f"{path} expands too far, to {size:,} bytes. If you trust it, save it as CSV.")
    # openpyxl gives either a formula or its saved value, and both are needed to see that the value is missing.
    with _without_warnings():
        values, formulas = (load_workbook(file, read_only=True, data_only=only) for only in (True, False))
    for sheet, twin in zip(values.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state != "visible":
            log.warning("%s: the sheet %s is hidden, and is skipped.", path, show(sheet.title))
            continue
        rows = _grid(sheet, twin, f"{path}, sheet {show(sheet.title)}")
        if top := list(islice(rows, HEADER_WITHIN)):
            named = named_row(top, expect)
            header = named or below_title(top)
            yield Sheet(sheet.title, header, chain(top[top.index(header) + 1 :], rows), named is not None)
            if named and header is not top[0]:
                log.info("%s: the header is in row %d; what stands above it is skipped.", path, header.line)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """openpyxl warns of styles and extensions that it would lose if it saved the file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield


def _grid(sheet: Any, twin: Any, name: str) -> Iterator[GridRow]:
    """The rows that are not blank."""
    for each in (sheet, twin):
        each.reset_dimensions()  # Some programs record too small a range.
    pairs = enumerate(zip(sheet.iter_rows(), twin.iter_rows(), strict=True), 1)
    while True:
        with _without_warnings():
            if not (chunk := list(islice(pairs, 64))):
                return
        for number, (cells, written) in chunk:
            for cell, source in zip(cells, written, strict=True):
                if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise ProbelineError(
                        f"{name}, cell {cell.coordinate}: the formula has no saved value. "
                        "Open the file in a spreadsheet program and save it."
                    )
            if filled(texts := [_text(cell.value) for cell in cells]):
                yield GridRow(number, texts)


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _items(sheet: Sheet, name: str, is_split: bool) -> Items:
    names = column_names(sheet.header.cells, f"{name}, row {sheet.header.line}")
    split = {"split": sheet.title} if is_split and "split" not in map(fold, names) else {}
    for number, cells in sheet.rows:
        named = dict(zip_longest(names, cells[: len(names)], fillvalue=""))
        beside = {f"column {at}": cell for at, cell in enumerate(cells, 1) if at > len(names) and cell.strip()}
        yield f"{name}, row {number}", named | beside | split

"""Any table, in a file or in memory, as records that know their place."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.data.labels import SPLITS
from probeline.data.readers.delimited import read_delimited
from probeline.data.rows import Row
from probeline.data.serialise import to_record
from probeline.data.values import JSON, TOO_DEEP, fold, plain, show, unique

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (".jsonl", ".ndjson", ".json", *SEPARATORS, ".parquet")
WRAPPERS = ("data", "rows", "records", "examples", "items")
# Files joined with `cat` hold byte-order marks between their lines.
BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
Items = Iterator[tuple[str, Any]]


class Record(NamedTuple):
    """One row of a table."""

    place: str
    """Where it is, for messages: "rows.csv, line 7", or "row 6" for position 6 of a list or a frame."""
    cells: dict[str, Any]
    """Plain JSON values by header. Cells of a CSV file are strings; NaN is None."""

    def get(self, name: str) -> Any:
        """The cell under a header, ignoring case and surrounding spaces, or None."""
        return next((value for header, value in self.cells.items() if fold(header) == fold(name)), None)


def path_of(source: Any) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def read_records(source: Any, expect: Collection[str] = ()) -> Iterator[Record]:
    """Yield the rows of a file, a list, a data frame, an Arrow table or a Hugging Face dataset.

    `expect` holds lower-case column names, one of which marks the header in a file with a title above it.
    An item that is a string becomes a `text` cell, and one that is a list a `messages` cell.
    """
    path = path_of(source)
    for place, item in _file(path, expect) if path else _table(source, "", expect):
        try:
            cells = _cells(item)
        except ProbelineError as error:
            raise ProbelineError(f"{place}: {error}.") from None
        yield Record(place, cells)


def _cells(item: Any) -> dict[str, Any]:
    value = to_record(item) if isinstance(item, Row) else plain(item)
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        return {"messages": value}
    raise ProbelineError(f"{show(value)} is not a row. Give a string, a list of messages or an object")


def _file(path: Path, expect: Collection[str]) -> Items:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ProbelineError(
            f"{show(path.name)} is not a file of rows: the name must end in {', '.join(SUFFIXES)}. "
            "Save a spreadsheet as CSV UTF-8; in Python, put texts in a list."
        )
    if suffix == ".parquet":
        return _table(_parquet(path), f"{path}, ", expect)
    text = files.read_text(path)
    if suffix in SEPARATORS:
        return read_delimited(text, str(path), SEPARATORS[suffix], expect)
    values = list(json_values(text, str(path)))
    if len(values) == 1 and isinstance(values[0][1], list):
        return _table(values[0][1], f"{path}, ", expect)
    if len(values) == 1 and isinstance(values[0][1], dict) and suffix == ".json":
        return _table(values[0][1], f"{path}, ", expect)
    return iter(values)


def _parquet(path: Path) -> Any:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.expanduser().open("rb") as file:
            return pyarrow.parquet.ParquetFile(file).read()
    except pyarrow.ArrowException as error:
        raise ProbelineError(f"{path} is not a whole Parquet file ({error}). Export it again.") from None
    except OSError as error:
        raise ProbelineError(f"Cannot read {path}: {error.strerror or error}.") from None


def json_values(text: str, name: str) -> Items:
    """Each top-level value. One reader serves JSON and JSON Lines, as either is saved under both names."""
    line, start, end = 1, 0, 0
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        place = f"{name}, line {line}"
        try:
            value, end = JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ProbelineError(f"{place}: this is not valid JSON ({error}). Correct or remove it.") from None
        except RecursionError:
            raise ProbelineError(f"{place}: {TOO_DEEP}.") from None
        except ValueError as error:
            raise ProbelineError(f"{place}: {error}.") from None
        yield place, value


def _table(source: Any, prefix: str, expect: Collection[str]) -> Items:
    if isinstance(source, Mapping):
        return _mapping(source, prefix, expect)
    return ((f"{prefix}row {position}", item) for position, item in enumerate(_items(source, prefix)))


def _items(source: Any, prefix: str) -> Iterable[Any]:
    """Tables are known by their methods, so that none of their libraries is imported."""
    headers = getattr(source, "column_names", None) or getattr(source, "columns", ())
    try:
        unique([(str(header), None) for header in headers])
    except ProbelineError as error:
        raise ProbelineError(f"{prefix}columns: {error}.") from None
    if hasattr(source, "itertuples"):  # pandas
        return source.to_dict("records")
    for method in ("to_dicts", "to_pylist"):  # polars, Arrow
        if hasattr(source, method):
            return getattr(source, method)()
    if isinstance(source, Row):
        return [source]
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return source
    raise ProbelineError(f"Cannot read rows from a {type(source).__name__}. Give a path, a list or a table.")


def _mapping(source: Mapping[Any, Any], prefix: str, expect: Collection[str]) -> Items:
    """Tables by split name, a list wrapped as {"data": [...]}, or else one row."""
    names = {fold(str(key)): value for key, value in source.items()}
    is_row = any(name in expect for name in names)
    wrapped = [names[name] for name in WRAPPERS if isinstance(names.get(name), list)]
    if not is_row and names and all(_is_split(name, table) for name, table in names.items()):
        for name, table in names.items():
            for place, cells in read_records(table, expect):
                own = [header for header in cells if fold(header) == "split"]
                # `load_dataset` calls a whole file "train", whatever its split column says.
                if len(names) > 1 or not own:
                    cells[own[0] if own else "split"] = name
                yield f"{prefix}{name} {place}", cells
    elif not is_row and len(wrapped) == 1:
        yield from _table(wrapped[0], prefix, expect)
    else:
        yield f"{prefix}row 0", source


def _is_split(name: str, table: Any) -> bool:
    is_frame = hasattr(table, "column_names") or hasattr(table, "columns")
    return is_frame or (name in SPLITS and isinstance(table, list))

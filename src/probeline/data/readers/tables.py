"""Lists, data frames, Arrow tables, Hugging Face datasets and parsed JSON."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.labels import SPLITS
from probeline.data.rows import Row
from probeline.data.serialise import to_record
from probeline.data.values import fold, plain, show, unique

WRAPPERS = ("data", "rows", "records", "examples", "items")
Items = Iterator[tuple[str, Any]]
"""What every reader yields: a place for messages, and the row that stands there."""


def as_cells(items: Items) -> Iterator[tuple[str, dict[str, Any]]]:
    """An item that is a string becomes a `text` cell, and one that is a list a `messages` cell."""
    for place, item in items:
        try:
            cells = _cells(item)
        except ProbelineError as error:
            raise ProbelineError(f"{place}: {error}.") from None
        yield place, cells


def _cells(item: Any) -> dict[str, Any]:
    value = to_record(item) if isinstance(item, Row) else plain(item)
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        return {"messages": value}
    raise ProbelineError(f"{show(value)} is not a row. Give a string, a list of messages or an object")


def require_unique(headers: Iterable[Any], place: str) -> None:
    try:
        unique([(str(header), None) for header in headers])
    except ProbelineError as error:
        raise ProbelineError(f"{place}: {error}.") from None


def table_items(source: Any, prefix: str, expect: Collection[str]) -> Items:
    if isinstance(source, Mapping):
        return _mapping(source, prefix, expect)
    return ((f"{prefix}row {position}", item) for position, item in enumerate(_items(source, prefix)))


def _items(source: Any, prefix: str) -> Iterable[Any]:
    """Tables are known by their methods, so that none of their libraries is imported."""
    headers = getattr(source, "column_names", None) or getattr(source, "columns", ())
    require_unique(headers, f"{prefix}columns")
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
            for place, cells in as_cells(table_items(table, "", expect)):
                own = [header for header in cells if fold(header) == "split"]
                # `load_dataset` calls a whole file "train", whatever its split column says.
                if len(names) > 1 or not own:
                    cells[own[0] if own else "split"] = name
                yield f"{prefix}{name} {place}", cells
    elif not is_row and len(wrapped) == 1:
        yield from table_items(wrapped[0], prefix, expect)
    else:
        yield f"{prefix}row 0", source


def _is_split(name: str, table: Any) -> bool:
    is_frame = hasattr(table, "column_names") or hasattr(table, "columns")
    return is_frame or (name in SPLITS and isinstance(table, list))

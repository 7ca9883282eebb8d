"""A table as NumPy columns, for tables of a million rows that hold no conversations.

Arrow reads a well-formed file. Any other source goes through `read_records`, which also words the errors.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from probeline._util.errors import ProbelineError, some
from probeline.data.labels import read_kind, read_labels, read_split
from probeline.data.readers.delimited import SEPARATORS
from probeline.data.readers.records import read_records
from probeline.data.readers.sources import paths_of, source_name
from probeline.data.rows import Kind, Split
from probeline.data.values import show, snake

THOUSANDS = re.compile(r"[0-9]{1,3}([.,][0-9]{3})+")


class MissingColumns(ProbelineError):
    """A table lacks columns that it needs. The caller knows what the table is for, and can add a remedy."""


class ColumnarTable:
    """A table's columns. Each distinct value is parsed once, and an absent column is blank."""

    def __init__(self, source: Any, needed: Sequence[str], optional: Sequence[str], expect: Sequence[str]) -> None:
        """Other columns are dropped. `expect` marks the header, as in `read_records`."""
        paths, wanted = paths_of(source), (*needed, *optional)
        self.name = source_name(source, "The table")
        table = _read_with_arrow(paths[0], needed, wanted) if len(paths) == 1 else None
        table = _read_by_record(source, self.name, needed, wanted, expect) if table is None else table
        self.table = table.append_column("position", pa.array(np.arange(len(table))))

    def keep(self, rows: np.ndarray) -> None:
        """Drop the rows where the mask is false. Messages still give a row's position in the whole table."""
        self.table = self.table.filter(pa.array(rows))

    def check_ids(self) -> None:
        if "id" in self.table.column_names:
            names, ids, _ = self.distinct("id")
            named = np.array([bool(name) for name in names])
            self.refuse(((np.bincount(ids) > 1) & named)[ids], "the id is not unique. Give each row its own")

    def splits(self) -> np.ndarray:
        """Each row's split, by name. None may be blank."""
        return np.array(get_args(Split))[self.read("split", _split_number)]

    def kinds(self, positive: str | None) -> np.ndarray:
        """Each row's kind, as a position in `Kind`: the one given, or else the one that its label implies."""
        values, codes, first = self.distinct("label")
        labels = read_labels(values, [self.place(at) for at in first], positive)
        self.refuse(np.array([each is None for each in labels])[codes], "the label is missing. Fill it in")
        number = get_args(Kind).index
        implied = np.array([number(read_kind(None, each)) for each in labels])[codes]
        given = self.read("kind", lambda value: number(read_kind(value, None)) if value else -1)
        kinds = np.where(given < 0, implied, given)
        contradicted = (kinds == number("positive")) != (implied == number("positive"))
        self.refuse(contradicted, "the kind contradicts the label. Correct one of them")
        return kinds

    def groups(self) -> np.ndarray:
        """Each row's group as a number. A row without one gets a number of its own."""
        names, groups, _ = self.distinct("group")
        return np.where(np.array([not name for name in names])[groups], len(names) + np.arange(len(groups)), groups)

    def distinct(self, name: str) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The values, each row's place among them, and the first row of each."""
        if name not in self.table.column_names:
            return [""], np.zeros(len(self.table), dtype=int), np.zeros(1, dtype=int)
        text = pc.utf8_trim_whitespace(self.table[name].cast(pa.large_string()).fill_null(""))
        encoded = text.combine_chunks().dictionary_encode()
        codes = encoded.indices.to_numpy().astype(int)
        return encoded.dictionary.to_pylist(), codes, np.unique(codes, return_index=True)[1]

    def read(self, name: str, parse: Callable[[str], float]) -> np.ndarray:
        values, codes, first = self.distinct(name)
        parsed = []
        for value, at in zip(values, first, strict=True):
            try:
                parsed.append(parse(value))
            except ProbelineError as error:
                raise ProbelineError(f"{self.place(at)}: {error}.") from None
        return np.array(parsed)[codes]

    def counts(self, name: str) -> np.ndarray:
        return np.nan_to_num(self.read(name, _count))

    def numbers(self, name: str) -> np.ndarray:
        try:
            return self.table[name].cast(pa.float64()).to_numpy()
        except (KeyError, pa.ArrowException):
            return self.read(name, _number)

    def place(self, at: int) -> str:
        known = self.table["id"][at].as_py() if "id" in self.table.column_names else None
        return f"{self.name}, row {self.table['position'][at].as_py()}" + (f" (id {show(known)})" if known else "")

    def refuse(self, faulty: np.ndarray, cause: str) -> None:
        if len(rows := np.flatnonzero(faulty)):
            others = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            raise ProbelineError(f"{self.place(rows[0])}{others}: {cause}.")


def _read_by_record(
    source: Any, title: str, needed: Sequence[str], wanted: Sequence[str], expect: Sequence[str]
) -> pa.Table:
    columns: dict[str, list[str]] = {name: [] for name in wanted}
    found: dict[str, None] = {}
    for place, cells in read_records(source, expect):
        folded = {snake(header): value for header, value in cells.items()}
        if len(folded) < len(cells):
            raise ProbelineError(f"{place}: two columns have the same name. Rename or remove one.")
        found |= dict.fromkeys(folded)
        for name, column in columns.items():
            column.append("" if (value := folded.get(name)) is None else str(value))
    if not found:
        raise ProbelineError(f"{title} has no rows.")
    if missing := [name for name in needed if name not in found]:
        raise MissingColumns(f"it has no column {some(missing)}. Its columns are {some(list(map(show, found)), 30)}")
    return pa.table(columns)


def _read_with_arrow(path: Path, needed: Sequence[str], wanted: Sequence[str]) -> pa.Table | None:
    """The file's wanted columns, or None if it needs `_read_by_record`."""
    suffix = path.suffix.lower()
    try:
        if suffix in SEPARATORS:
            layout = csv.ParseOptions(delimiter=SEPARATORS[suffix], newlines_in_values=True)
            with csv.open_csv(path, parse_options=layout) as head:
                types = dict.fromkeys(head.schema.names, pa.string())  # 007 and 7 are two ids
            table = csv.read_csv(path, parse_options=layout, convert_options=csv.ConvertOptions(column_types=types))
        elif suffix == ".parquet":
            table = parquet.ParquetFile(path).read()
        elif suffix in (".jsonl", ".ndjson"):
            table = json.read_json(path)
        else:
            return None
    except (pa.ArrowException, OSError, UnicodeError):
        return None
    names = [snake(name) for name in table.column_names]
    if len(set(names)) < len(names) or not set(needed) <= set(names) or not len(table):
        return None
    table = table.rename_columns(names).select([name for name in names if name in wanted])
    if any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in table.schema.types):
        return None
    # A spreadsheet's blank rows, such as ",,,", are skipped by `_read_by_record`.
    return None if suffix in SEPARATORS and "" in table[needed[0]].unique().to_pylist() else table


def _number(value: str) -> float:
    try:
        return float(value.replace(",", ".").replace("\N{MINUS SIGN}", "-") or "nan")
    except ValueError:
        raise ProbelineError(f"{show(value)} is not a number. Write it as in -1234.5") from None


def _count(value: str) -> float:
    if THOUSANDS.fullmatch(value):
        raise ProbelineError(f"the token count {show(value)} is ambiguous. Write it without a separator")
    if (count := _number(value)) < 0 or count == np.inf:
        raise ProbelineError("a token count is negative or infinite. Correct it")
    return count


def _split_number(value: str) -> int:
    try:
        return get_args(Split).index(read_split(value))
    except ValueError:
        raise ProbelineError(f"the split is {show(value)}. Use train, validation or test") from None

"""Reading a scores table into arrays."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data import read_records
from probeline.data.labels import DECIMAL_COMMA, read_kind, read_labels, read_split
from probeline.data.readers.records import SEPARATORS, path_of
from probeline.data.values import fold, show, snake
from probeline.evaluation.truth import KINDS

NO_VERDICT = -1
NEEDED = ("split", "label", "logit", "judge")
COUNTS = ("tokens", "input_tokens", "output_tokens")
COLUMNS = ("id", "dataset", "kind", "group", *NEEDED, *COUNTS)
THOUSANDS = re.compile(r"[0-9]{1,3}([.,][0-9]{3})+")
VERDICTS = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), 1),
    **dict.fromkeys(("0", "0.0", "false", "no"), 0),
    **dict.fromkeys(("", "nan", "null", "none", "na"), NO_VERDICT),
}


@dataclass(frozen=True, eq=False)
class ScoresTable:
    """Each field has one value for each validation or test row."""

    test: np.ndarray
    datasets: np.ndarray
    """Numbered from 0, as are the groups."""
    groups: np.ndarray
    kinds: np.ndarray
    """Positions in `KINDS`."""
    logits: np.ndarray
    verdicts: np.ndarray
    """1, 0 or `NO_VERDICT`."""
    tokens: np.ndarray
    """How many the probe read. Like the judge's counts below, 0 where the table does not say."""
    input_tokens: np.ndarray
    output_tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: np.ndarray) -> "ScoresTable":
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @property
    def labels(self) -> np.ndarray:
        return self.kinds == KINDS.index("positive")


def read_scores(source: Any, positive: str | None = None) -> ScoresTable:
    """The validation and test rows of a file or a table in memory. `positive` is the label that means 1."""
    cells = _Cells(source)
    if "id" in cells.table.column_names:
        names, ids, _ = cells.distinct("id")
        named = np.array([bool(name) for name in names])
        cells.refuse(((np.bincount(ids) > 1) & named)[ids], "the id is not unique. Give each row its own")
    split = cells.read("split", _split)
    cells.table, test = cells.table.filter(pa.array(split > 0)), split[split > 0] == 2
    if test.all():
        raise ProbelineError(f"{cells.name} has no validation rows. The band is fitted on those, never on test rows.")

    values, codes, first = cells.distinct("label")
    read = read_labels(values, [cells.place(at) for at in first], positive)
    cells.refuse(np.array([each is None for each in read])[codes], "the label is missing. Fill it in")
    labels = np.array([each == 1 for each in read])[codes]
    kinds = cells.read("kind", lambda value: KINDS.index(str(read_kind(value, None))) if value else -1)
    kinds = np.where(kinds < 0, np.where(labels, KINDS.index("positive"), KINDS.index("benign")), kinds)
    cells.refuse((kinds == KINDS.index("positive")) != labels, "the kind contradicts the label. Correct one of them")
    logits = cells.numbers("logit")
    cells.refuse(~np.isfinite(logits), "the logit is missing or not finite. Score the row again")
    counts = {name: cells.counts(name) for name in COUNTS}
    names, groups, _ = cells.distinct("group")
    groups = np.where(np.array([not name for name in names])[groups], len(names) + np.arange(len(groups)), groups)
    scores = ScoresTable(
        test, cells.distinct("dataset")[1], groups, kinds, logits, cells.read("judge", _verdict), **counts
    )
    if (leaked := test & np.isin(groups, groups[~test])).any():
        log.warning("Left out %d test rows that share a group with validation rows.", leaked.sum())
    return scores[~leaked]


def _split(value: str) -> int:
    try:
        return ["train", "validation", "test"].index(str(read_split(value)))
    except ValueError:
        raise ProbelineError(f"the split is {show(value)}. Use train, validation or test") from None


def _verdict(value: str) -> int:
    if (word := DECIMAL_COMMA.sub("", fold(value))) not in VERDICTS:
        raise ProbelineError(f"the judge's verdict is {show(value)}. Use 0, 1, or nothing for no verdict")
    return VERDICTS[word]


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


class _Cells:
    """A table's columns. Each distinct value is read once, and an absent column is blank."""

    def __init__(self, source: Any) -> None:
        path = path_of(source)
        self.name = str(path or "The table")
        table = _tidy(path) if path else None
        table = self._untidy(source) if table is None else table
        self.table = table.append_column("position", pa.array(np.arange(len(table))))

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

    def _untidy(self, source: Any) -> pa.Table:
        columns: dict[str, list[str]] = {name: [] for name in COLUMNS}
        found: dict[str, None] = {}
        for place, cells in read_records(source, expect=("logit",)):
            folded = {snake(header): value for header, value in cells.items()}
            if len(folded) < len(cells):
                raise ProbelineError(f"{place}: two columns have the same name. Rename or remove one.")
            found |= dict.fromkeys(folded)
            for name, column in columns.items():
                column.append("" if (value := folded.get(name)) is None else str(value))
        if not found:
            raise ProbelineError(f"{self.name} has no rows.")
        if missing := [name for name in NEEDED if name not in found]:
            raise ProbelineError(
                f"{self.name} is not a scores table: it has no column {some(missing)}. Its columns are "
                f"{some([show(name) for name in found], 30)}. For rows of text, run: probeline cascade PROBE DATA"
            )
        return pa.table(columns)


def _tidy(path: Path) -> pa.Table | None:
    """The file's known columns, or None if it needs the slower reader, which also words the errors."""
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
    if len(set(names)) < len(names) or not set(NEEDED) <= set(names) or not len(table):
        return None
    table = table.rename_columns(names).select([name for name in names if name in COLUMNS])
    if any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in table.schema.types):
        return None
    # A spreadsheet's blank rows, such as ",,,", are the slower reader's to skip.
    return None if suffix in SEPARATORS and "" in table["split"].unique().to_pylist() else table

"""The table type that pages show, and its CSV and JSON download links."""

import base64
import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from probeline.evaluation.formatting import ABSENT
from probeline.metrics import Interval

FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Column:
    title: str
    show: Callable[[Any], str] = str
    bounds: Callable[[Interval], str] | None = None
    """If set, a cell is (value, interval), and the interval is shown under the value."""
    shade_to: float | None = None
    """If set, cells are shaded, darkest at this value."""


@dataclass(frozen=True)
class Cell:
    text: str
    below: str
    shade: float


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    lines: Sequence[Sequence[Any]]

    def cells(self, line: Sequence[Any]) -> list[Cell]:
        cells = []
        for column, content in zip(self.columns, line, strict=True):
            value, interval = content if column.bounds else (content, None)
            cells.append(
                Cell(
                    text=ABSENT if value is None else column.show(value),
                    below=column.bounds(interval) if column.bounds and interval else "",
                    shade=value / column.shade_to if value and column.shade_to else 0.0,
                )
            )
        return cells

    @property
    def records(self) -> list[dict[str, Any]]:
        """Unrounded values, an interval's ends in columns of their own."""
        records = []
        for line in self.lines:
            record = {}
            for column, content in zip(self.columns, line, strict=True):
                key = column.title.lower().replace(" ", "_")
                record[key], interval = content if column.bounds else (content, None)
                if column.bounds:
                    record[f"{key}_low"], record[f"{key}_high"] = interval or (None, None)
            records.append(record)
        return records


def json_link(content: object) -> str:
    return _link("application/json", json.dumps(content, indent=1, allow_nan=False))


def csv_link(records: Sequence[dict[str, Any]]) -> str:
    page = io.StringIO()
    writer = csv.writer(page, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(records[0])
    writer.writerows([_inert(value) for value in record.values()] for record in records)
    # The byte-order mark tells spreadsheets that the file is UTF-8.
    return _link("text/csv", "\ufeff" + page.getvalue())


def _inert(value: object) -> object:
    """A leading quote stops a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value


def _link(media_type: str, text: str) -> str:
    """The file is the link itself, so the page needs no script."""
    return f"data:{media_type};base64,{base64.b64encode(text.encode(errors='backslashreplace')).decode()}"

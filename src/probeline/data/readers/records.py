"""Any table, in files or in memory, as records that know their place."""

from collections.abc import Collection, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from probeline.data.readers.containers import file_items
from probeline.data.readers.sources import row_files
from probeline.data.readers.tables import as_cells, table_items
from probeline.data.values import fold


class Record(NamedTuple):
    """One row of a table."""

    place: str
    """Where it is, for messages: "rows.csv, line 7", or "row 6" for position 6 of a list or a frame."""
    cells: dict[str, Any]
    """Plain JSON values by header. Cells of a CSV file are strings; NaN is None."""

    def get(self, name: str) -> Any:
        """The cell under a header, ignoring case and surrounding spaces, or None."""
        return next((value for header, value in self.cells.items() if fold(header) == fold(name)), None)


def read_records(source: Any, expect: Collection[str] = ()) -> Iterator[Record]:
    """Lazily yield the rows of files, a folder, a list, a data frame, an Arrow table or a Hugging Face dataset.

    `expect` holds lower-case column names, one of which marks the header in a file with a title above it.
    An item that is a string becomes a `text` cell, and one that is a list a `messages` cell.
    """
    for _, records in records_by_file(source, expect):
        yield from records


def records_by_file(source: Any, expect: Collection[str]) -> list[tuple[Path | None, Iterator[Record]]]:
    """Each file with its records, which are read only when asked for. A table in memory has no path."""
    if paths := row_files(source):
        return [(path, starmap(Record, as_cells(file_items(path, expect)))) for path in paths]
    return [(None, starmap(Record, as_cells(table_items(source, "", expect))))]

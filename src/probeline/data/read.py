"""Turning the records of a source into checked rows, all at once or as they are read."""

import marshal
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from probeline._util.batching import growing_batches, ready_batches
from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.building import Draft, Labels, Problems, RowBuilder
from probeline.data.columns import FIELDS, Columns, chosen, concept_names, filled_header, value_names
from probeline.data.formats import ConversationReader, expected_headers, unpack
from probeline.data.marks import is_spans, read_mark
from probeline.data.readers.containers import is_untyped
from probeline.data.readers.records import Record, records_by_file
from probeline.data.readers.sources import is_live, paths_of, source_name
from probeline.data.readers.text import LONGEST_ROW, TOO_LONG, name_of
from probeline.data.rows import Mark, Message, Row
from probeline.data.values import blank, decoded, fold, show

LABEL_FIELDS = ("label", "kind", "split", "dataset")
INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")
FIRST_BATCH_BYTES, BATCH_BYTES = 1 << 19, 1 << 23
"""A small first batch gives results early. Large ones let rows that begin alike share a forward pass."""
ROW_OVERHEAD_BYTES = 200
FileRecord = tuple[Path | None, Record]


def read_rows(source: Any, columns: Columns | None = None, labels: Labels = "required") -> list[Row]:
    """Read conversations from files, a folder, a list, a data frame, an Arrow table or a Hugging Face dataset.

    `labels` is "required" to train or evaluate, "optional" to read those that are there, and "ignore" to
    score, which does not look at label, kind, split or dataset and lets ids repeat.
    """
    reader = _RowReader(source, columns, labels)
    return list(chain.from_iterable(reader.read([list(reader.records())])))


def iter_rows(source: Any, columns: Columns | None = None, labels: Labels = "required") -> Iterator[Row]:
    """The rows of `read_rows`, in memory that does not grow with their number. A bad row raises once it is read."""
    return chain.from_iterable(row_batches(source, columns, labels))


def row_batches(source: Any, columns: Columns | None = None, labels: Labels = "required") -> Iterator[list[Row]]:
    """The rows of `iter_rows`, several megabytes at a time. From a pipe, a batch is whatever has arrived."""
    reader = _RowReader(source, columns, labels)
    if reader.is_live:
        return reader.read(ready_batches(reader.records(), _size, BATCH_BYTES))
    return reader.read(growing_batches(reader.records(), _size, FIRST_BATCH_BYTES, BATCH_BYTES))


def row_size(row: Row) -> int:
    """About what a row counts towards `BATCH_BYTES`."""
    return sum(len(message.text) for message in row.messages) + ROW_OVERHEAD_BYTES


def _size(item: FileRecord) -> int:
    """Cells are plain values, which marshal measures far faster than a walk in Python."""
    return len(marshal.dumps(item[1].cells)) + ROW_OVERHEAD_BYTES


class _RowReader:
    """Reads one source, batch by batch."""

    def __init__(self, source: Any, columns: Columns | None, labels: Labels) -> None:
        if columns is None or (isinstance(source, list | tuple) and all(isinstance(x, Row) for x in source)):
            columns = Columns()  # rows that were read before have had their columns mapped
        self._name, self._columns, self._labels = source_name(source), columns, labels
        self._files = records_by_file(source, expected_headers(columns))
        self._conversations = ConversationReader(self._name, columns, in_memory=not paths_of(source))
        self._headers: dict[str, list[str]] = {field: [] for field in FIELDS}
        """The headers that hold each field. Rows of a JSON file may spell them differently."""
        self._ids_are_integers = True
        self.is_live = is_live(source)
        # Named from their common folder, files give the same ids wherever they lie.
        paths = [path.absolute() for path, _ in self._files if path]
        common = os.path.commonpath([path.parent for path in paths]) if paths else ""
        self._short_names = {path: path.absolute().relative_to(common).as_posix() for path, _ in self._files if path}

    def records(self) -> Iterator[FileRecord]:
        for path, records in self._files:
            record = None
            for record in unpack(records, self._columns):
                yield path, record
            if record is None and path and len(self._files) > 1:
                log.warning("%s has no rows.", name_of(path))

    def read(self, batches: Iterable[list[FileRecord]]) -> Iterator[list[Row]]:
        with closing(RowBuilder(self._columns.positive, self._labels, several_files=len(self._files) > 1)) as builder:
            for batch in filter(None, batches):
                drafts, problems = self._drafts(batch)
                # Once scoring has begun, it answers every row up to the first bad one.
                answers = self._labels == "ignore" and (builder.count > 0 or self.is_live)
                if drafts and (answers or not problems.places):
                    yield builder.build(drafts)
                problems.check()
            if not builder.count:
                raise ProbelineError(f"{self._name} has no rows.")
            builder.finish()

    def _drafts(self, batch: list[FileRecord]) -> tuple[list[Draft], Problems]:
        """The drafts before the first bad record, and the faults of all."""
        self._match_headers([record for _, record in batch])
        used = {header for matching in self._headers.values() for header in matching}
        ignored = LABEL_FIELDS if self._labels == "ignore" else ()
        headers = {field: names for field, names in self._headers.items() if names and field not in ignored}
        drafts, untyped, problems = [], [], Problems()
        untyped_files = {path for path in {path for path, _ in batch} if path and is_untyped(path)}
        for path, (place, cells) in batch:
            try:
                fields = {field: _field(cells, names, field) for field, names in headers.items()}
                messages, read = self._conversations.read(cells)
                if sum(len(message.text) for message in messages) > LONGEST_ROW:
                    raise ProbelineError(TOO_LONG)
                extra = {header: cell for header, cell in cells.items() if header not in used and header not in read}
                marks = _marks(extra, messages, self._labels)
            except ProbelineError as error:
                problems.add(place, error)
                continue
            if isinstance(extra.get("extra"), dict):  # as `to_record` writes it
                extra.update(extra.pop("extra"))
            if not problems.places:
                drafts.append(Draft(place, fields, extra, messages, marks, self._short_names[path] if path else ""))
                if path in untyped_files and isinstance(fields.get("id"), str) and not blank(fields["id"]):
                    untyped.append(fields)
        self._convert_ids(untyped)
        return drafts, problems

    def _match_headers(self, records: Sequence[Record]) -> None:
        found = list(dict.fromkeys(header for record in records for header in record.cells))
        for field, headers in self._headers.items():
            names = value_names(self._columns, field)
            headers.extend([header for header in found if fold(header) in names and header not in headers])
            needed = (field == "label" and self._labels == "required") or chosen(self._columns, field)
            if (
                field == "label"
                and self._labels == "optional"
                and set(concept_names(self._columns)) & set(map(fold, found))
            ):
                continue
            if needed and not headers and not (self._labels == "ignore" and field in LABEL_FIELDS):
                raise ProbelineError(
                    f"{self._name} has no column {' or '.join(map(show, names[:2] or [field]))}. "
                    f"Its columns are {some([show(header) for header in found], 30)}. "
                    f"Name the right one with --{field}-column."
                )

    def _convert_ids(self, rows: list[dict[str, Any]]) -> None:
        """A CSV file has no types: its ids are integers while all are plain whole numbers, which 007 is not."""
        self._ids_are_integers &= all(INTEGER.fullmatch(fields["id"].strip()) for fields in rows)
        if self._ids_are_integers:
            for fields in rows:
                fields["id"] = int(float(fields["id"]))


def _field(cells: dict[str, Any], headers: list[str], field: str) -> Any:
    header = headers[0] if len(headers) == 1 else filled_header(cells, headers, field)
    value = None if header is None else cells.get(header)
    if isinstance(value, list | dict):
        raise ProbelineError(f"the {field} is {show(value)}. Give a single value")
    return value


def _marks(extra: dict[str, Any], messages: tuple[Message, ...], labels: Labels) -> tuple[Mark, ...]:
    """The row's marks, taken out of `extra`. Scoring answers every row, so there bad marks stay a plain column."""
    header = next((header for header in extra if fold(header) == "marks"), "marks")
    try:
        if not is_spans(cell := decoded(extra.get(header))):
            return ()
        marks = tuple(read_mark(span, messages) for span in cell)
    except ProbelineError:
        if labels == "ignore":
            return ()
        raise
    del extra[header]
    return marks

"""Turning the records of a table into checked rows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.columns import FIELDS, Columns, chosen, filled_header, names_of
from probeline.data.formats import ConversationReader, expected_headers, unpack
from probeline.data.labels import read_kind, read_labels, read_split
from probeline.data.marks import is_spans, read_mark
from probeline.data.readers.records import SEPARATORS, Record, path_of, read_records
from probeline.data.rows import Mark, Message, Row
from probeline.data.values import blank, composed, decoded, fold, plain, show

Labels = Literal["required", "optional", "ignore"]
LABEL_FIELDS = ("label", "kind", "split", "dataset")
INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")


class Problems:
    """Faults by cause, so that one error names all the rows to mend."""

    def __init__(self) -> None:
        self.places: dict[str, list[str]] = defaultdict(list)

    def add(self, place: str, cause: object) -> None:
        self.places[str(cause)].append(place)

    def check(self) -> None:
        if self.places:
            lines = [f"{_listed(places)}: {cause}." for cause, places in list(self.places.items())[:3]]
            raise ProbelineError("\n".join(lines))


def _listed(places: list[str]) -> str:
    """The places, with the file named once."""
    return some([places[0], *(place.rpartition(", ")[2] for place in places[1:])])


def rows_for_arrays(
    count: int,
    *,
    labels: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    splits: Iterable[Any] | None = None,
    groups: Iterable[Any] | None = None,
    datasets: Iterable[Any] | None = None,
    kinds: Iterable[Any] | None = None,
    positive: str | None = None,
) -> list[Row]:
    """Rows without text, for activations that were computed elsewhere. Each column has one value a row."""
    given = {"label": labels, "id": ids, "split": splits, "group": groups, "dataset": datasets, "kind": kinds}
    table = {field: plain(list(values)) for field, values in given.items() if values is not None}
    for field, values in table.items():
        if len(values) != count:
            raise ProbelineError(f"There are {count:,} rows but {len(values):,} {field}s. Give one for each.")
    places = [f"row {position}" for position in range(count)]
    need: Labels = "optional" if labels is None else "required"
    return build_rows(places, [()] * count, [{} for _ in places], table, positive, need)


def read_name(value: Any) -> str | int | None:
    """An id, group or dataset. pandas turns integers into floats in a column with a gap."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or type(value) is int:
        return value
    return str(value).strip() or None


def build_rows(
    places: list[str],
    conversations: Sequence[tuple[Message, ...]],
    extras: list[dict[str, Any]],
    table: dict[str, list[Any]],
    positive: str | None,
    labels: Labels,
) -> list[Row]:
    """`table` holds a column for each of label, id, split, group, dataset and kind that the source has."""
    nothing = [None] * len(places)
    classes = read_labels(table.get("label", nothing), places, positive)
    ids, groups, datasets = (list(map(read_name, table.get(f, nothing))) for f in ("id", "group", "dataset"))
    splits, kinds = table.get("split", nothing), table.get("kind", nothing)
    rows, problems = [], Problems()
    first_with: dict[str, int] = {}
    for at, place in enumerate(places):
        row_id = at if (given := ids[at]) is None else given
        try:
            if labels == "required" and classes[at] is None:
                raise ProbelineError("the label is missing. Fill it in or remove the row")
            if labels != "ignore" and (first := first_with.setdefault(str(row_id), at)) != at:
                raise ProbelineError(
                    f"the id {show(row_id)} is also that of {places[first]}. "
                    "Make the ids unique, or number the rows with --id-column ''"
                )
            kind = read_kind(kinds[at], classes[at])
            group = None if groups[at] is None else composed(str(groups[at]))
            dataset = kind if datasets[at] is None else composed(str(datasets[at]))
            split = read_split(splits[at])
            rows.append(Row(row_id, conversations[at], classes[at], split, group, dataset, kind, extras[at]))
        except ProbelineError as error:
            problems.add(place, error)
    problems.check()
    if "label" in table and None in classes:
        unlabelled = [place for place, label in zip(places, classes, strict=True) if label is None]
        log.warning("%s: the label is missing. Training will need it.", _listed(unlabelled))
    return rows


def read_rows(source: Any, columns: Columns | None = None, labels: Labels = "required") -> list[Row]:
    """Read conversations from a path, a list, a data frame, an Arrow table or a Hugging Face dataset.

    `labels` is "required" to train or evaluate, "optional" to read those that are there, and "ignore" to
    score, which does not look at label, kind, split or dataset and lets ids repeat.
    """
    if columns is None or (isinstance(source, list | tuple) and all(isinstance(x, Row) for x in source)):
        columns = Columns()  # rows that were read before have had their columns mapped
    path = path_of(source)
    name = str(path or "The input")
    records = list(unpack(read_records(source, expected_headers(columns)), columns))
    if not records:
        raise ProbelineError(f"{name} has no rows.")
    headers = _match_headers(name, records, columns, labels)

    used = {header for matching in headers.values() for header in matching}
    extras = [{k: v for k, v in record.cells.items() if k not in used} for record in records]
    fields = [field for field in FIELDS if not (labels == "ignore" and field in LABEL_FIELDS)]
    table = {field: _column(records, headers[field], field) for field in fields if headers[field]}
    if "id" in table and path and path.suffix.lower() in SEPARATORS:
        table["id"] = _integers(table["id"])

    reader = ConversationReader(name, columns)
    conversations, marks, problems = [], [], Problems()
    for record, extra in zip(records, extras, strict=True):
        try:
            messages, read = reader.read(record.cells)
            conversations.append(messages)
            for header in read:
                extra.pop(header, None)
            marks.append(_marks(extra, conversations[-1], labels))
        except ProbelineError as error:
            problems.add(record.place, error)
        if isinstance(extra.get("extra"), dict):  # as `to_record` writes it
            extra.update(extra.pop("extra"))
    problems.check()
    rows = build_rows([record.place for record in records], conversations, extras, table, columns.positive, labels)
    return [replace(row, marks=spans) if spans else row for row, spans in zip(rows, marks, strict=True)]


def _match_headers(name: str, records: list[Record], columns: Columns, labels: Labels) -> dict[str, list[str]]:
    """The headers that hold each field. Rows of a JSON file may spell them differently."""
    found = list(dict.fromkeys(header for record in records for header in record.cells))
    headers = {}
    for field in FIELDS:
        names = names_of(columns, field)
        headers[field] = [header for header in found if fold(header) in names]
        needed = (field == "label" and labels == "required") or chosen(columns, field)
        if needed and not headers[field] and not (labels == "ignore" and field in LABEL_FIELDS):
            raise ProbelineError(
                f"{name} has no column {' or '.join(map(show, names[:2] or [field]))}. "
                f"Its columns are {some([show(header) for header in found], 30)}. "
                f"Name the right one with --{field}-column."
            )
    return headers


def _column(records: list[Record], headers: list[str], field: str) -> list[Any]:
    values = []
    for record in records:
        try:
            header = headers[0] if len(headers) == 1 else filled_header(record.cells, headers, field)
            value = None if header is None else record.cells.get(header)
            if isinstance(value, list | dict):
                raise ProbelineError(f"the {field} is {show(value)}. Give a single value")
        except ProbelineError as error:
            raise ProbelineError(f"{record.place}: {error}.") from None
        values.append(value)
    return values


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


def _integers(cells: list[Any]) -> list[Any]:
    """A CSV file has no types: its ids are integers if all are plain whole numbers, which 007 is not."""
    if all(blank(cell) or INTEGER.fullmatch(cell.strip()) for cell in cells):
        return [None if blank(cell) else int(float(cell)) for cell in cells]
    return cells

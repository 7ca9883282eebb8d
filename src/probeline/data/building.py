"""Building checked rows from their ids, labels, splits and other fields, one batch after another."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.data.labels import read_kind, read_labels, read_split
from probeline.data.rows import Mark, Message, Row
from probeline.data.values import composed, plain, show

Labels = Literal["required", "optional", "ignore"]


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


def read_name(value: Any) -> str | int | None:
    """An id, group or dataset. pandas turns integers into floats in a column with a gap."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or type(value) is int:
        return value
    return str(value).strip() or None


class Draft(NamedTuple):
    """A row whose fields are still as the source spells them."""

    place: str
    fields: dict[str, Any]
    """Those of label, id, split, group, dataset and kind that the source has."""
    extra: dict[str, Any]
    messages: tuple[Message, ...] = ()
    marks: tuple[Mark, ...] = ()
    file: str = ""


class RowBuilder:
    """Remembers what holds across batches: the position, the classes and the ids."""

    def __init__(self, positive: str | None, labels: Labels, *, several_files: bool = False) -> None:
        self._positive, self._labels = positive, labels
        self._checks_ids = labels != "ignore" or several_files
        self.count = 0
        self._spellings: dict[str, str] = {}
        """The first place of each label."""
        self._unlabelled, self._first_unlabelled = 0, ""
        self._has_renamed = False
        # A database without a name moves to a private temporary file as it grows, so ids take no memory.
        self._ids = sqlite3.connect("", check_same_thread=False)
        self._ids.execute("CREATE TABLE ids (id BLOB PRIMARY KEY, file BLOB, place BLOB) WITHOUT ROWID")

    def close(self) -> None:
        self._ids.close()

    def build(self, drafts: Sequence[Draft]) -> list[Row]:
        rows, problems = [], Problems()
        for draft, label in zip(drafts, self._classes(drafts), strict=True):
            try:
                rows.append(self._row(draft, label))
            except ProbelineError as error:
                problems.add(draft.place, error)
            self.count += 1
        problems.check()
        return rows

    def finish(self) -> None:
        """Give the warnings that need the whole source."""
        read_labels(list(self._spellings), list(self._spellings.values()), self._positive)
        if self._unlabelled:
            others = f" and {self._unlabelled - 1:,} more" if self._unlabelled > 1 else ""
            log.warning("%s%s: the label is missing. Training will need it.", self._first_unlabelled, others)

    def _classes(self, drafts: Sequence[Draft]) -> list[int | None]:
        values, places = [draft.fields.get("label") for draft in drafts], [draft.place for draft in drafts]
        earlier = self._spellings
        classes = read_labels([*earlier, *values], [*earlier.values(), *places], self._positive, whole=False)
        classes = classes[len(earlier) :]
        for draft, value, label in zip(drafts, values, classes, strict=True):
            if label is not None:
                earlier.setdefault(str(value), draft.place)
            elif "label" in draft.fields:
                self._unlabelled += 1
                self._first_unlabelled = self._first_unlabelled or draft.place
        return classes

    def _row(self, draft: Draft, label: int | None) -> Row:
        if self._labels == "required" and label is None:
            raise ProbelineError("the label is missing. Fill it in or remove the row")
        given, group, dataset = (read_name(draft.fields.get(field)) for field in ("id", "group", "dataset"))
        row_id = self.count if given is None else given
        kind = read_kind(draft.fields.get("kind"), label)
        return Row(
            id=self._unique(row_id, draft) if self._checks_ids else row_id,
            messages=draft.messages,
            label=label,
            split=read_split(draft.fields.get("split")),
            group=None if group is None else composed(str(group)),
            dataset=kind if dataset is None else composed(str(dataset)),
            kind=kind,
            extra=draft.extra,
            marks=draft.marks,
        )

    def _unique(self, row_id: str | int, draft: Draft) -> str | int:
        """Files often number their rows alike, so an id that an earlier file has used gets its file's name."""
        key, file, place = (text.encode(errors="backslashreplace") for text in (str(row_id), draft.file, draft.place))
        if self._ids.execute("INSERT OR IGNORE INTO ids VALUES (?, ?, ?)", (key, file, place)).rowcount:
            return row_id
        first_file, first_place = self._ids.execute("SELECT file, place FROM ids WHERE id = ?", (key,)).fetchone()
        if first_file != file:
            renamed = f"{file.decode()}:{row_id}"
            if not self._has_renamed:
                log.warning("%s: an earlier file has this id too. Such ids become like %r.", draft.place, renamed)
                self._has_renamed = True
            return self._unique(renamed, draft)
        if self._labels == "ignore":
            return row_id
        raise ProbelineError(
            f"the id {show(row_id)} is also that of {first_place.decode()}. "
            "Make the ids unique, or number the rows with --id-column ''"
        )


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
    drafts = [Draft(f"row {at}", {field: values[at] for field, values in table.items()}, {}) for at in range(count)]
    with closing(RowBuilder(positive, "optional" if labels is None else "required")) as builder:
        rows = builder.build(drafts)
        builder.finish()
    return rows

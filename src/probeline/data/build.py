"""Columns of values to checked rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from probeline.data.labels import read_kind, read_labels, read_split
from probeline.data.rows import Message, Row
from probeline.data.values import composed, plain, show
from probeline.errors import ProbelineError, some
from probeline.progress import log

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

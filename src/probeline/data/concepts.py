"""Tables with a label column for each of several concepts. An empty cell means unknown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probeline._util.errors import ProbelineError, naming, some
from probeline.data.columns import Columns, ConceptColumns, filled_header
from probeline.data.labels import read_kind, read_labels
from probeline.data.rows import Row
from probeline.data.values import fold, show

LABEL = "label"


def keeping_labels(columns: Columns, names: Sequence[str]) -> Columns:
    """How to read a table so that its labels, in `names` or in `label`, stay in each row's `extra`."""
    return ConceptColumns(**vars(columns) | {"label_column": "", "positive": None}, concepts=(*names, LABEL))


def headers_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(header for row in rows for header in row.extra))


def matching_headers(rows: Sequence[Row], name: str) -> list[str]:
    return [header for header in headers_of(rows) if fold(header) == fold(name)]


def has_column(rows: Sequence[Row], name: str) -> bool:
    """A row's own label, as in a store, counts as the column `label`."""
    return (fold(name) == LABEL and any(row.label is not None for row in rows)) or bool(matching_headers(rows, name))


def labelled_by(rows: Sequence[Row], name: str, positive: str | None) -> list[Row]:
    """Every row, with the label that it has in this column, or with none."""
    if not has_column(rows, name):
        found = some([show(header) for header in headers_of(rows)], 30) or "none"
        raise ProbelineError(
            f"The data has no column {show(name)}. Its other columns are {found}. "
            "Name the right one with --label-column."
        )
    if not (headers := matching_headers(rows, name)):
        if positive is not None:
            raise ProbelineError("These rows' labels were read earlier, as a store's are. Leave out --positive.")
        return list(rows)
    with naming(f"Column {show(name)}"):
        labels = read_labels([_cell(row, headers) for row in rows], [f"row {show(row.id)}" for row in rows], positive)
    return [_with_label(row, label) for row, label in zip(rows, labels, strict=True)]


def _cell(row: Row, headers: Sequence[str]) -> Any:
    header = filled_header(row.extra, headers, LABEL)
    return None if header is None else row.extra[header]


def _with_label(row: Row, label: int | None) -> Row:
    """A table's one `kind` column cannot agree with every concept, so it only tells which negatives are hard."""
    kind = row.kind if label == 0 and row.kind == "hard_negative" else read_kind(None, label)
    return replace(row, label=label, kind=kind, dataset=kind if row.dataset == row.kind else row.dataset)

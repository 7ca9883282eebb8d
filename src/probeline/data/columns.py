"""Which column holds what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.values import blank, fold, show

CONVERSATION_COLUMNS = ("messages", "conversations", "conversation")
FIELDS = ("label", "id", "split", "group", "dataset", "kind")
"""What is known about a row, apart from its conversation."""


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The names of a table's columns, where they differ from the usual ones.

    Names match ignoring case and surrounding spaces. An empty name says that the table has no such column.
    """

    text_column: str | None = None
    """The column with the text or the messages, if not `text`, `messages`, `prompt` or another usual name."""
    system_column: str | None = None
    """The column with the system prompt, if not `system` or another usual name."""
    response_column: str | None = None
    """The column with the reply, if not `response`, `completion` or `output`. Give '' to read the prompts alone."""
    label_column: str | None = None
    """The column with the label, if not `label`."""
    id_column: str | None = None
    """The column that names each row, if not `id`. Without one, rows are numbered from 0."""
    split_column: str | None = None
    """The column that says train, validation or test, if not `split`."""
    group_column: str | None = None
    """The column that ties related rows together, so that they stay in one split, if not `group`."""
    dataset_column: str | None = None
    """The column that names the set a row is reported under, if not `dataset`."""
    kind_column: str | None = None
    """The column that says positive, hard_negative or benign, if not `kind`."""
    positive: str | None = None
    """The label value that means 1, the class to detect."""


@dataclass(frozen=True, kw_only=True)
class ConceptColumns(Columns):
    """For a table whose label columns stay in each row's `extra`, to be read later by `labelled_by`."""

    concepts: tuple[str, ...] = ()


def listed_columns(text: str) -> list[str]:
    """The names in `a,b,c`."""
    return list(filter(None, map(str.strip, text.split(","))))


def concept_names(columns: Columns) -> tuple[str, ...]:
    """The folded headers of the label columns that stay in `extra`: the `concepts`, or those listed with commas."""
    if isinstance(columns, ConceptColumns):
        return tuple(map(fold, columns.concepts))
    return tuple(listed_columns(text)) if "," in (text := chosen(columns, "label") or "") else ()


def chosen(columns: Columns, field: str) -> str | None:
    """The name that the user gave for a field's column."""
    name = getattr(columns, f"{field}_column")
    return None if name is None else fold(str(name))


def names_of(columns: Columns, field: str) -> tuple[str, ...]:
    """The folded headers that hold a field, and so no part of a conversation."""
    return value_names(columns, field) + (concept_names(columns) if field == "label" else ())


def value_names(columns: Columns, field: str) -> tuple[str, ...]:
    """The folded headers under which the value of a field is looked for."""
    name = chosen(columns, field)
    if name is not None:
        return (name,) if name else ()
    if field == "text":
        return ("text", *CONVERSATION_COLUMNS)
    # With `--label-column group`, the column "group" holds classes and no longer ties rows together.
    taken = field not in ("label", "id") and any(
        chosen(columns, other) == field for other in ("text", "system", "response", *FIELDS)
    )
    return () if taken or field in concept_names(columns) else (field,)


def filled_header(cells: Mapping[str, Any], headers: Iterable[str], field: str) -> str | None:
    """The one header among these under which a record has a value."""
    filled = [header for header in headers if not blank(cells.get(header))]
    if len(filled) > 1:
        alike = len(set(map(fold, filled))) == 1
        remedy = "Rename or remove one" if alike else f"Choose one with --{field}-column"
        raise ProbelineError(f"{' and '.join(map(show, filled))} are both filled. {remedy}")
    return filled[0] if filled else None

"""Finding each probe's own labels in a table that may have a column for each of several concepts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.activations.dataset import Dataset, open_data, open_unlabelled
from probeline.activations.importers import arrays
from probeline.activations.store.store import is_store
from probeline.data import Columns, Row
from probeline.data.building import Labels
from probeline.data.columns import listed_columns
from probeline.data.concepts import LABEL, has_column, labelled_by, matching_headers
from probeline.data.values import fold, show
from probeline.probe.probe import Probe


class OwnLabels(NamedTuple):
    column: str
    rows: Sequence[Row]
    """All the data's rows, each with its label in that column or with none."""
    is_asked: bool = False
    """Whether the user named the column."""


@contextmanager
def open_for_probes(
    named: Sequence[tuple[str, Probe]], data: Any, columns: Columns, need: Labels, labels: Any = None
) -> Iterator[tuple[Dataset, list[OwnLabels]]]:
    """Open data, and give each probe its labels.

    They are in the column that the user names, or else in the first that the data has of: the probe's label column,
    `label`, and the probe's name. Empty cells are refused only where no probe has a column or a chosen name.
    """
    asked = columns.label_column
    trained = [probe.record.label_column for _, probe in named if probe.record.label_column]
    chosen = [name for name, probe in named if probe.record.chosen_name]
    if asked is None:
        has_own = bool(trained or chosen)
    else:
        has_own = bool(asked) and ("," in asked or is_store(data) or fold(asked) in map(fold, trained))
    if not has_own or labels is not None or arrays.is_arrays(data):
        with open_data(data, columns, need, labels) as given:
            yield given, [OwnLabels(asked or LABEL, given.rows, bool(asked) or labels is not None)] * len(named)
        return
    with open_unlabelled(data, columns, [asked, *listed_columns(asked)] if asked else trained) as given:
        yield given, [_own_labels(name, probe, given.rows, columns, need) for name, probe in named]


@contextmanager
def open_for_probe(probe: Probe, data: Any, columns: Columns, need: Labels, labels: Any = None) -> Iterator[Dataset]:
    """The data with this probe's labels. If they are required, rows whose label is unknown are left out."""
    with open_for_probes([(probe.name, probe)], data, columns, need, labels) as (given, (own,)):
        yield replace(given, rows=known_rows(own) if need == "required" else own.rows)


def rows_labelled_for(probe: Probe, data: Any, columns: Columns, labels: Any = None) -> list[Row]:
    """The rows whose label for this probe is known, to be written out: that column becomes their one `label`."""
    with open_for_probes([(probe.name, probe)], data, columns, "required", labels) as (_, (own,)):
        taken = {*matching_headers(own.rows, own.column), *matching_headers(own.rows, LABEL)}
        return [
            replace(row, extra={header: cell for header, cell in row.extra.items() if header not in taken})
            for row in known_rows(own)
        ]


def known_rows(own: OwnLabels) -> list[Row]:
    rows = [row for row in own.rows if row.label is not None]
    if not rows:
        raise ProbelineError(
            f"The column {show(own.column)} is empty. Fill it in, or name another with --label-column."
        )
    if unknown := len(own.rows) - len(rows):
        log.info("Left out %d rows whose %s is empty.", unknown, show(own.column))
    return rows


def _own_labels(name: str, probe: Probe, rows: Sequence[Row], columns: Columns, need: Labels) -> OwnLabels:
    asked, trained = columns.label_column, probe.record.label_column
    if asked is None:
        candidates = [each for each in (trained, LABEL, name) if each]
    elif "," not in asked or has_column(rows, asked):
        candidates = [asked]
    elif not (candidates := [each for each in listed_columns(asked) if fold(each) == fold(trained or name)]):
        raise ProbelineError(f"--label-column lists no column for the probe {name}. Add {show(trained or name)}.")
    column = next((each for each in candidates if has_column(rows, each)), candidates[0])
    if asked is None and need != "required" and not has_column(rows, column):
        return OwnLabels(column, rows)
    is_own = trained is not None and fold(column) == fold(trained)
    if trained and asked is None and not is_own:
        log.warning("The data has no column %s, so %s is measured against %s.", show(trained), name, show(column))
    inherits = is_own and columns.positive is None and matching_headers(rows, column)
    positive = probe.record.positive if inherits else columns.positive
    return OwnLabels(column, labelled_by(rows, column, positive), asked is not None)

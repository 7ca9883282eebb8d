"""Which rows and activations the token pages need."""

from collections.abc import Sequence
from dataclasses import replace

from probeline._util.errors import ProbelineError, some
from probeline._util.options import ComputeConfig
from probeline.activations.dataset import Dataset
from probeline.activations.source import Source
from probeline.data import Row
from probeline.probe.probe import Probe
from probeline.report.tokens.config import ShowConfig


def chosen_rows(rows: Sequence[Row], settings: ShowConfig) -> Sequence[Row]:
    if settings.ids is not None:
        wanted = set(map(str, settings.ids))
        if missing := sorted(wanted - {str(row.id) for row in rows}):
            raise ProbelineError(f"There is no row {some(missing)}. The rows are {some([row.id for row in rows])}.")
        rows = [row for row in rows if str(row.id) in wanted]
    if not (rows := [row for row in rows if settings.split in (None, row.split)]):
        raise ProbelineError("No row is left to show. Leave out --split or --ids.")
    if settings.sort == "error" and all(row.label is None for row in rows):
        raise ProbelineError("These rows have no labels, so they cannot be sorted by error. Sort them by score.")
    return rows


def common_source(
    named: Sequence[tuple[str, Probe]], data: Dataset, compute: ComputeConfig, model: str | None
) -> Source:
    """One source with the layers of every probe, so that the model runs once."""
    name, first = named[0]
    layers = tuple(sorted({layer for _, probe in named for layer in probe.record.source.layers}))
    wanted = replace(first.record.source, layers=layers)
    for other, probe in named[1:]:
        try:
            probe.record.source.require(wanted, other, name)
            probe.record.source.require_rendering(wanted, data.rows, other, name)
        except ProbelineError as error:
            raise ProbelineError(
                f"The probes {name} and {other} differ in their model, roles, window or rendering, so they do not "
                "read the same tokens. Show them apart."
            ) from error
    return data.source_for(wanted, compute, model)

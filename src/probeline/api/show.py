"""Pages that show each token's score."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError, some
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.source import Source
from probeline.api.inputs import Dataset, ProbeLike, named_probes, open_data
from probeline.data import Columns, Row
from probeline.probe.probe import Probe
from probeline.report.tokens.config import ShowConfig
from probeline.report.tokens.pages import Pages, check_folder
from probeline.report.tokens.text import spelling
from probeline.report.tokens.tracing import traced_rows


def show(
    probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike],
    data: Any,
    output: files.PathLike | None = None,
    *,
    labels: Any = None,
    model: str | None = None,
    **options: Any,
) -> Pages:
    """Score every token of every row. The result displays in a notebook, and is written to the folder `output`.

    Several probes, such as one for each layer, share the pages. `options` are the fields of `ShowConfig`,
    `ComputeConfig`
    and `Columns`.
    """
    showing, compute, columns = parse_options(options, ShowConfig, ComputeConfig, Columns)
    # A shell lists layer-10 before layer-2.
    named = sorted(named_probes(probes), key=lambda each: each[1].record.source.layers)
    if output is not None:
        check_folder(Path(output))
    with open_data(data, columns, "optional", labels) as given, mapper_for(compute.ray) as mapper:
        rows = _chosen(given.rows, showing)
        store = given.stored(rows, _common_source(named, given, compute, model), compute, mapper)
        traced = traced_rows([probe for _, probe in named], store, pick_device(compute.device))
    pages = Pages(named, traced, spelling(store.source), showing)
    if output is not None:
        pages.save(output)
    return pages


def _chosen(rows: Sequence[Row], showing: ShowConfig) -> Sequence[Row]:
    if showing.ids is not None:
        wanted = set(map(str, showing.ids))
        if missing := sorted(wanted - {str(row.id) for row in rows}):
            raise ProbelineError(f"There is no row {some(missing)}. The rows are {some([row.id for row in rows])}.")
        rows = [row for row in rows if str(row.id) in wanted]
    if not (rows := [row for row in rows if showing.split in (None, row.split)]):
        raise ProbelineError("No row is left to show. Leave out --split or --ids.")
    if showing.sort == "error" and all(row.label is None for row in rows):
        raise ProbelineError("These rows have no labels, so they cannot be sorted by error. Sort them by score.")
    return rows


def _common_source(
    named: Sequence[tuple[str, Probe]], data: Dataset, compute: ComputeConfig, model: str | None
) -> Source:
    """One source with the layers of every probe, so that the model runs once."""
    name, first = named[0]
    layers = tuple(sorted({layer for _, probe in named for layer in probe.record.source.layers}))
    wanted = replace(first.record.source, layers=layers)
    for other, probe in named[1:]:
        try:
            probe.record.source.require(wanted, other, name)
        except ProbelineError as error:
            raise ProbelineError(
                f"The probes {name} and {other} differ in their model, roles or window, so they do not read the same "
                "tokens. Show them apart."
            ) from error
    return data.source_for(replace(first, record=replace(first.record, source=wanted)), compute, model)

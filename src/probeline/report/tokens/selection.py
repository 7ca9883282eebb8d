"""Which rows and activations the token pages need."""

from collections.abc import Sequence
from dataclasses import replace

from probeline._util.errors import ProbelineError, some
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline.activations.dataset import Dataset
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.probe.labels import OwnLabels
from probeline.probe.passes import plan_passes
from probeline.probe.probe import Probe
from probeline.report.tokens.config import ShowConfig


def chosen_positions(rows: Sequence[Row], labels: Sequence[OwnLabels], settings: ShowConfig) -> list[int]:
    """Those of the rows to show."""
    wanted = None if settings.ids is None else set(map(str, settings.ids))
    if wanted and (missing := sorted(wanted - {str(row.id) for row in rows})):
        raise ProbelineError(f"There is no row {some(missing)}. The rows are {some([row.id for row in rows])}.")
    chosen = [
        at
        for at, row in enumerate(rows)
        if (wanted is None or str(row.id) in wanted) and settings.split in (None, row.split)
    ]
    if not chosen:
        raise ProbelineError("No row is left to show. Leave out --split or --ids.")
    if settings.sort == "error" and all(own.rows[at].label is None for own in labels for at in chosen):
        raise ProbelineError("These rows have no labels, so they cannot be sorted by error. Sort them by score.")
    return chosen


def page_stores(
    named: Sequence[tuple[str, Probe]], data: Dataset, compute: ComputeConfig, model: str | None, mapper: Mapper
) -> tuple[Store, dict[int, Store]]:
    """The store whose tokens the pages show, with the layers and roles of every probe.

    And for the position of each probe with another rendering, a store of the rows that differ in it.
    """
    first, *others = plan_passes([probe for _, probe in named], data, compute, model)
    if apart := [other for other in others if not other.structured_only]:
        raise ProbelineError(
            f"The probes {named[0][0]} and {named[apart[0].probes[0]][0]} differ in their model or window, so they "
            "do not read the same tokens. Show them apart."
        )
    plain: dict[int, Store] = {}
    for other in others:
        if rows := [data.rows[at] for at in other.positions(data.rows)]:
            plain |= dict.fromkeys(other.probes, data.stored(rows, other.source, compute, mapper, allow_empty=True))
    # The two renderings give text different roles, so the page then needs every token.
    source = replace(first.source, roles=None) if plain else first.source
    return data.stored(data.rows, source, compute, mapper, allow_empty=True), plain

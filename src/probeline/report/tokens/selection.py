"""Which rows and activations the token pages need."""

from collections.abc import Sequence

from probeline._util.errors import ProbelineError, some
from probeline._util.options import ComputeConfig
from probeline.activations.dataset import Dataset
from probeline.activations.source import Source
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


def common_source(
    named: Sequence[tuple[str, Probe]], data: Dataset, compute: ComputeConfig, model: str | None
) -> Source:
    """One source with the layers and roles of every probe, so that the model runs once and they share its tokens."""
    first, *others = plan_passes([probe for _, probe in named], data, compute, model)
    for other in others:
        if other.positions(data.rows):
            apart = next(at for at in first.probes if at not in other.probes)
            cause = "rendering of tools and reasoning" if other.structured_only else "model or window"
            raise ProbelineError(
                f"The probes {named[apart][0]} and {named[other.probes[0]][0]} differ in their {cause}, so they do "
                "not read the same tokens. Show them apart."
            )
    return first.source

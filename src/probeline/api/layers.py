"""Token probes for each layer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline import files
from probeline.activations.source import spread_layers
from probeline.api.inputs import opened
from probeline.api.train import source_of
from probeline.cluster import mapper_for
from probeline.data import Columns
from probeline.errors import ProbelineError
from probeline.settings import Compute, Reading, sort_options
from probeline.token_probes.plan import make_plan
from probeline.token_probes.results import Layers, check_folder
from probeline.token_probes.settings import Sweeping
from probeline.token_probes.sweep import sweep


def layers(data: Any, output: files.PathLike | None = None, **options: Any) -> Layers:
    """Fit a logistic regression on the marked tokens at each layer, and test it and its controls on all tokens.

    `data` is marked rows (then `model` is required) or a store. `output` is a folder for the probes, the CSV and the
    plot. `options` are the fields of `Sweeping`, `Reading`, `Compute` and `Columns`.
    """
    settings, reading, compute, columns = sort_options(options, Sweeping, Reading, Compute, Columns)
    with opened(data, columns, "required") as given:
        if not settings.fill_unmarked and not any(row.marks for row in given.rows):
            raise ProbelineError("No row has marks. Run mark first, or train on all tokens with --fill-unmarked.")
        plan, source = make_plan(given.rows, settings), source_of(given, reading, compute)
        if given.store is None and not reading.layers:
            source = replace(source, layers=(0, *spread_layers(source)))
        if output is not None:
            check_folder(Path(output), list(source.layers))
        with mapper_for(compute.ray) as mapper:
            store = given.stored(plan.rows, source, compute, mapper)
        result = sweep(store, plan, settings, compute.device)
    if output is not None:
        result.save(output)
    return result

"""Token probes for each layer."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Unpack

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError, naming
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import open_data, roles_of, source_of
from probeline.activations.source import spread_layers
from probeline.activations.tokens import roles_text
from probeline.api.options import Data, LayersKwargs
from probeline.data import Columns
from probeline.studies.layers.config import LayersConfig
from probeline.studies.layers.plan import make_plan
from probeline.studies.layers.results import Layers, check_sweep_folder
from probeline.studies.layers.sweep import sweep


def layers(data: Data, output: files.PathLike | None = None, **options: Unpack[LayersKwargs]) -> Layers:
    """Fit a logistic regression on the marked tokens at each layer, and test it and its controls on all tokens.

    Args:
        data: Marked rows (then `model` is required), or a store.
        output: A folder for the probes, the CSV and the plot.
        **options: The fields of `LayersConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.

    Returns:
        Each layer's probe and results.

    Example:
        >>> print(probeline.layers("store", fill_unmarked=True, no_controls=True).best)
    """
    settings, activation, compute, columns = parse_options(
        options, LayersConfig, ActivationConfig, ComputeConfig, Columns
    )
    with open_data(data, columns, "required") as given:
        if not settings.fill_unmarked and not any(row.marks for row in given.rows):
            raise ProbelineError("No row has marks. Run mark first, or train on all tokens with --fill-unmarked.")
        plan = make_plan(given.rows, settings, roles_of(given, activation))
        source = source_of(given, activation, compute)
        if given.store is None and not activation.layers:
            source = replace(source, layers=(0, *spread_layers(source)))
        if output is not None:
            check_sweep_folder(Path(output), list(source.layers))
        with mapper_for(compute.ray) as mapper:
            store = given.stored(plan.rows, source, compute, mapper, allow_empty=True)
        if not (lengths := store.lengths).all():
            read = list(compress(store.rows, lengths))
            without = f"{len(store) - len(read):,} of {len(store):,} rows with no text from {roles_text(source.roles)}"
            if not read:
                raise ProbelineError(f"There is nothing to read: {without}. Choose other --roles.")
            with naming(f"Without the {without}"):
                plan = make_plan(read, settings, source.roles)
            log.warning("Left out: %s.", without)
            store = store.select(plan.rows)
        result = sweep(store, plan, settings, compute.device)
    if output is not None:
        from probeline.report.layers import write_layers

        write_layers(result, output)
    return result

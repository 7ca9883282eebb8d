"""Training a probe."""

from dataclasses import replace
from typing import Unpack

from probeline._util.cluster import mapper_for
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import open_data, roles_of, source_of
from probeline.api.options import Data, LabelValues, TrainKwargs
from probeline.architectures import build
from probeline.data import Columns, prepare_splits
from probeline.probe.probe import Probe
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, plan_validation


def train(data: Data, labels: LabelValues = None, *, name: str | None = None, **options: Unpack[TrainKwargs]) -> Probe:
    """Fit a probe and set its threshold. Test rows are not read.

    Args:
        data: Labelled rows (then `model` is required), a store, or arrays.
        labels: One label for each array, text or conversation in `data`.
        name: The probe's name. Default: `label_column`, or else the stem of the file that it is first saved to.
        **options: The fields of `TrainConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The probe.

    Example:
        >>> probe = probeline.train("rows.jsonl", model="HuggingFaceTB/SmolLM2-135M-Instruct", arch="linear")
        >>> probe.save("linear.probe")
    """
    settings, activation, compute, columns = parse_options(
        options, TrainConfig, ActivationConfig, ComputeConfig, Columns
    )
    with open_data(data, columns, "required", labels) as given:
        rows = prepare_splits(given.rows, roles=roles_of(given, activation))
        # Whatever can be refused is refused before the long part.
        build(settings.arch, [0], 1, settings.arch_options)
        plan_validation(rows, settings)
        source = source_of(given, activation, compute, settings.pick_layer)
        with mapper_for(compute.ray) as mapper:
            store = given.stored([row for row in rows if row.split != "test"], source, compute, mapper)
            probe = fit(store, settings, compute.device, mapper)
    column = columns.label_column or None
    return replace(probe, record=replace(probe.record, name=name or column, label_column=column))

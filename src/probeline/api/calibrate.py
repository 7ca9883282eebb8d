"""Setting a new threshold on new traffic, without training again."""

from typing import Any, Unpack

from probeline._util.cluster import mapper_for
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.api.options import CalibrateKwargs, Data, LabelValues
from probeline.data import Columns
from probeline.metrics.weighted import Weights
from probeline.probe.loading import ProbeLike, as_probe
from probeline.probe.probe import Probe
from probeline.training.recalibrate import recalibrate


def calibrate(
    probe: ProbeLike,
    data: Data,
    labels: LabelValues = None,
    *,
    max_fpr: float | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[CalibrateKwargs],
) -> Probe:
    """Set a probe's threshold on rows that it has not seen. Rows marked test are left out.

    Args:
        probe: A probe, or the path of its file.
        data: Rows, a store, or arrays.
        labels: One label for each array, text or conversation in `data`.
        max_fpr: The false-positive rate to promise. Only negatives are then needed, and rows without a label count
            as negatives. Default: the threshold minimises the weighted error.
        weights: The weight of each kind of error. Default: the probe's.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `ComputeConfig` and `Columns`.

    Returns:
        A copy of the probe with the new threshold.

    Example:
        >>> probe = probeline.calibrate("my.probe", "traffic.jsonl", max_fpr=0.1)
    """
    compute, columns = parse_options(options, ComputeConfig, Columns)
    probe = as_probe(probe)
    need: Any = "required" if max_fpr is None else "optional"
    with open_data(data, columns, need, labels) as given, mapper_for(compute.ray) as mapper:
        return recalibrate(probe, given, max_fpr, weights, compute, model, mapper)

"""Setting a new threshold on new traffic, without training again."""

from typing import Any

from probeline._util.cluster import mapper_for
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.data import Columns
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.loading import ProbeLike, as_probe
from probeline.probe.probe import Probe
from probeline.training.recalibrate import recalibrate


def calibrate(
    probe: ProbeLike,
    data: Any,
    labels: Any = None,
    *,
    max_fpr: float | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Any,
) -> Probe:
    """The probe with its threshold set on rows that it has not seen. Rows marked test are left out.

    With `max_fpr` only negatives are needed, and rows without a label count as negatives. Otherwise the threshold
    minimises the weighted error. `options` are the fields of `ComputeConfig` and `Columns`.
    """
    compute, columns = parse_options(options, ComputeConfig, Columns)
    probe = as_probe(probe)
    weights = weights_from(weights, probe.record.weights)
    need: Any = "required" if max_fpr is None else "optional"
    with open_data(data, columns, need, labels) as given, mapper_for(compute.ray) as mapper:
        return recalibrate(probe, given, max_fpr, weights, compute, model, mapper)

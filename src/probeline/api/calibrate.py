"""Setting a new threshold on new traffic, without training again."""

from typing import Any, Unpack

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline.api.options import CalibrateKwargs, Data, LabelValues
from probeline.data import Columns
from probeline.metrics.weighted import Weights
from probeline.probe.labels import open_for_probe
from probeline.probe.loading import ProbeLike, as_probe
from probeline.probe.probe import Probe
from probeline.training.recalibrate import ThresholdGoal, recalibrate, with_given_threshold


def calibrate(
    probe: ProbeLike,
    data: Data | None = None,
    labels: LabelValues = None,
    *,
    max_fpr: float | None = None,
    threshold: float | None = None,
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
        threshold: The logit to flag from. It needs no data, and any that is given only measures it.
        weights: The weight of each kind of error. Default: the probe's.
        model: A fine-tune, an adapter or a quantised copy to move the probe to, or its own model's new place.
        **options: The fields of `ComputeConfig` and `Columns`.

    Returns:
        A copy of the probe with the new threshold. After a move, `record.model_change` says what was lost.

    Example:
        >>> probe = probeline.calibrate("my.probe", "traffic.jsonl", max_fpr=0.1)
    """
    compute, columns = parse_options(options, ComputeConfig, Columns)
    probe, goal = as_probe(probe), ThresholdGoal(threshold, max_fpr, weights)
    if data is None:
        if threshold is None or model:
            raise ProbelineError("Name the rows to calibrate on. Only --threshold, without --model, needs none.")
        return with_given_threshold(probe, threshold)
    need: Any = "required" if goal.needs_labels else "optional"
    with open_for_probe(probe, data, columns, need, labels) as given, mapper_for(compute.ray) as mapper:
        return recalibrate(probe, given, goal, compute, model and str(model), mapper)

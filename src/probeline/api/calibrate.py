"""Setting a new threshold on new traffic, without training again."""

from dataclasses import replace
from typing import Any

import numpy as np

from probeline import metrics
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.api.inputs import ProbeLike, as_probe, open_data
from probeline.api.score import Scorer
from probeline.data import Columns, fingerprint, held_out
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.probe import Probe
from probeline.training import thresholds
from probeline.training.thresholds import answered, peaks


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
        usable = [replace(row, split=None) for row in given.rows if row.split != "test"]
        try:
            rows = held_out(usable, set(probe.seen.tolist()))
        except ProbelineError as error:
            raise ProbelineError(
                "Calibrating needs new rows: these are all test rows, or trained the probe."
            ) from error
        if max_fpr is not None:
            rows = thresholds.calibration_rows(rows, max_fpr)
            if unlabelled := sum(row.label is None for row in rows):
                log.info("Counting %d rows without a label as negatives.", unlabelled)
        elif len({row.label for row in rows}) < 2:
            raise ProbelineError("The weighted error needs rows of both classes. With negatives only, use --max-fpr.")
        store = given.stored(rows, given.source_for(probe, compute, model), compute, mapper)
        logits = Scorer(probe, store.source, store.shards, compute.device).all(rows, mapper).mean(1)
        if (peak := probe.record.peak_threshold) is not None:
            if not answered(rows, store):
                raise ProbelineError("This probe watches responses, so calibrate it on rows that end in a response.")
            peak = thresholds.place(peaks(probe, store, pick_device(compute.device)), rows, max_fpr, weights)
    if max_fpr is None:
        threshold, error_rate = metrics.best_threshold(
            logits, thresholds.labels_of(rows), thresholds.costs_of(rows, weights)
        )
        record = replace(probe.record, threshold=threshold, promise=None, validation_error=error_rate, weights=weights)
    else:
        threshold, promise = thresholds.promised_threshold(logits, max_fpr)
        record = replace(probe.record, threshold=threshold, promise=promise, validation_error=None, weights=weights)
    if record.policy is not None:
        log.warning("The cascade policy would overrule the new threshold, so it is left out. Run cascade again.")
    record = replace(record, peak_threshold=peak, policy=None)
    return replace(probe, record=record, seen=np.union1d(probe.seen, [fingerprint(row) for row in rows]))

"""Setting a trained probe's threshold on new rows."""

from dataclasses import replace

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.data import held_out, seen_hashes
from probeline.metrics import ErrorWeights
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.probe import Probe
from probeline.probe.record import ProbeRecord
from probeline.probe.scorer import Scorer
from probeline.training import thresholds
from probeline.training.promise import calibration_rows


def recalibrate(
    probe: Probe,
    given: Dataset,
    max_fpr: float | None,
    weights: Weights,
    compute: ComputeConfig,
    model: str | None,
    mapper: Mapper,
) -> Probe:
    """The probe with its threshold set on the rows that are new to it and not marked test."""
    chosen = _chosen_weights(weights, probe.record)
    usable = [replace(row, split=None) for row in given.rows if row.split != "test"]
    try:
        rows = held_out(usable, set(probe.seen.tolist()))
    except ProbelineError as error:
        raise ProbelineError("Calibrating needs new rows: these are all test rows, or trained the probe.") from error
    calibration = [] if max_fpr is None else calibration_rows(rows, max_fpr)
    if unlabelled := sum(row.label is None for row in calibration):
        log.info("Counting %d rows without a label as negatives.", unlabelled)
    if max_fpr is None and len({row.label for row in rows}) < 2:
        raise ProbelineError("The weighted error needs rows of both classes. With negatives only, use --max-fpr.")
    store = given.stored(rows, given.source_for(probe.record.source, compute, model), compute, mapper)
    peaks = None
    if probe.record.peak_threshold is not None:
        if not thresholds.mostly_responses(calibration or rows, store):
            raise ProbelineError(
                "This probe watches responses, so calibrate it on rows that end in a response. Most of these do not."
            )
        peaks = thresholds.peak_logits(probe, store, pick_device(compute.device))
    logits = Scorer(probe, store.source, store.shards, compute.device).all(rows, mapper).mean(1)
    record = thresholds.with_thresholds(probe.record, rows, logits, peaks, chosen, max_fpr, calibration)
    thresholds.warn_of_low_recall(record)
    if record.policy is not None:
        log.warning("The cascade policy would overrule the new threshold, so it is left out. Run cascade again.")
    seen = np.union1d(probe.seen, seen_hashes(calibration or rows))
    return replace(probe, record=replace(record, policy=None), seen=seen)


def _chosen_weights(given: Weights, record: ProbeRecord) -> ErrorWeights | None:
    """The weights that the user chose, now or for the probe's last threshold. None if they never did."""
    point = record.operating_point
    if given or record.weights != ErrorWeights() or (point and point.rule == "given weights"):
        return weights_from(given, record.weights)
    return None

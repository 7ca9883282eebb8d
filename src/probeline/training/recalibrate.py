"""Setting a trained probe's threshold on new rows."""

from dataclasses import replace

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.data import fingerprint, held_out
from probeline.metrics import ErrorWeights
from probeline.probe.probe import Probe
from probeline.probe.scorer import Scorer
from probeline.training import thresholds
from probeline.training.thresholds import peak_logits, response_rows


def recalibrate(
    probe: Probe,
    given: Dataset,
    max_fpr: float | None,
    weights: ErrorWeights,
    compute: ComputeConfig,
    model: str | None,
    mapper: Mapper,
) -> Probe:
    """The probe with its threshold set on the rows that are new to it and not marked test."""
    usable = [replace(row, split=None) for row in given.rows if row.split != "test"]
    try:
        rows = held_out(usable, set(probe.seen.tolist()))
    except ProbelineError as error:
        raise ProbelineError("Calibrating needs new rows: these are all test rows, or trained the probe.") from error
    if max_fpr is not None:
        rows = thresholds.calibration_rows(rows, max_fpr)
        if unlabelled := sum(row.label is None for row in rows):
            log.info("Counting %d rows without a label as negatives.", unlabelled)
    elif len({row.label for row in rows}) < 2:
        raise ProbelineError("The weighted error needs rows of both classes. With negatives only, use --max-fpr.")
    store = given.stored(rows, given.source_for(probe.record.source, compute, model), compute, mapper)
    logits = Scorer(probe, store.source, store.shards, compute.device).all(rows, mapper).mean(1)
    if (peak := probe.record.peak_threshold) is not None:
        if not response_rows(rows, store):
            raise ProbelineError("This probe watches responses, so calibrate it on rows that end in a response.")
        peak = thresholds.fit_threshold(peak_logits(probe, store, pick_device(compute.device)), rows, max_fpr, weights)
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

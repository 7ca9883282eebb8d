"""Setting a trained probe's threshold: by hand, or on new rows, on its own model or another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.activations.extractor import extractor_for
from probeline.activations.store.store import Store
from probeline.activations.tokens import roles_text
from probeline.data import Row, held_out, seen_hashes
from probeline.metrics import ErrorWeights
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.probe import Probe
from probeline.probe.record import OperatingPoint, ProbeRecord
from probeline.probe.reference import with_reference
from probeline.probe.scorer import NO_TEXT, Scorer, with_finite_floor
from probeline.training import thresholds
from probeline.training.model_change import at_hand, data_for, is_same_model, measured_change, source_on
from probeline.training.promise import calibration_rows


@dataclass(frozen=True)
class ThresholdGoal:
    """How to set the threshold. With neither `threshold` nor `max_fpr`, it minimises the weighted error."""

    threshold: float | None = None
    max_fpr: float | None = None
    weights: Weights = None

    def __post_init__(self) -> None:
        if self.threshold is not None and (self.max_fpr is not None or self.weights):
            raise ProbelineError("--threshold is the threshold itself. Leave out --max-fpr and --weights.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ProbelineError(f"--threshold must be a finite logit, not {self.threshold}.")

    @property
    def needs_labels(self) -> bool:
        return self.threshold is None and self.max_fpr is None


def with_given_threshold(probe: Probe, threshold: float) -> Probe:
    """The probe with this threshold, and without the figures and promises that were for its old one."""
    record, live = probe.record, None
    if record.peak_threshold is not None:
        live = record.peak_threshold + threshold - record.threshold
        log.info("The live threshold moves by the same amount, from %.3f to %.3f.", record.peak_threshold, live)
    else:
        log.info("This is a probe of prompts, so a live monitor uses the same threshold.")
    if record.promise is not None:
        log.warning(
            "The promise of at most %g%% false alarms was for the old threshold, so it is dropped.",
            100 * record.promise.max_fpr,
        )
    record = replace(
        _without_policy(record),
        threshold=float(threshold),
        peak_threshold=live,
        operating_point=None,
        peak_operating_point=None,
        promise=None,
        validation_error=None,
        model_change=None,
    )
    return replace(probe, record=record)


def recalibrate(
    probe: Probe, given: Dataset, goal: ThresholdGoal, compute: ComputeConfig, model: str | None, mapper: Mapper
) -> Probe:
    """The probe with its threshold set on the rows that are new to it and not marked test, and moved to `model`."""
    old = probe.record
    source = source_on(old, model, compute) if model and old.source.weights else old.source
    moves = not is_same_model(old.source, source)
    rows = _new_rows(given.rows, probe, or_validation=moves and goal.max_fpr is None)
    calibration = [] if goal.max_fpr is None else calibration_rows(rows, goal.max_fpr)
    if not goal.needs_labels and (unlabelled := sum(row.label is None for row in rows)):
        log.info("Counting %d rows without a label as negatives.", unlabelled)
    if goal.needs_labels and len({row.label for row in rows}) < 2:
        raise ProbelineError("The weighted error needs rows of both classes. With negatives only, use --max-fpr.")

    def scored(reader: Probe, data: Dataset, place: str | None) -> tuple[np.ndarray, Store]:
        found = data.source_for(reader.record.source, compute, place)
        store = data.stored(rows, found, compute, mapper, allow_empty=True)
        return Scorer.of([reader], store, compute.device).all(rows, mapper)[0].mean(1), store

    new = replace(probe, record=replace(old, source=source, version=2 if moves else old.version, model_change=None))
    logits, store = scored(new, data := data_for(source, given) if moves else given, model)
    # The reference is for the activations that the threshold was set on. A probe of format 1 has no place for it.
    if data.store is None and new.record.version > 1:
        new = with_reference(new, extractor_for(store.source, compute.device), mapper)
    record = _on_rows(new, store, logits, goal, calibration, compute)
    if moves:
        data = data_for(old.source, given)
        before = scored(probe, data, None)[0] if data.store is not None or at_hand(old.source, compute) else None
        record = replace(record, model_change=measured_change(old, record, rows, before, logits))
    fitted = [] if goal.threshold is not None else calibration or rows
    return replace(probe, record=record, seen=np.union1d(probe.seen, seen_hashes(fitted)))


def _new_rows(rows: Sequence[Row], probe: Probe, or_validation: bool) -> list[Row]:
    """`or_validation` allows the probe's own validation rows if there are no others. They set its first threshold."""
    try:
        return held_out([replace(row, split=None) for row in rows if row.split != "test"], set(probe.seen.tolist()))
    except ProbelineError as error:
        if or_validation and (validation := [row for row in rows if row.split == "validation"]):
            log.info("No row is new to the probe, so the %d validation rows are used.", len(validation))
            return validation
        raise ProbelineError("Calibrating needs new rows: these are all test rows, or trained the probe.") from error


def _on_rows(
    probe: Probe, store: Store, logits: np.ndarray, goal: ThresholdGoal, calibration: list[Row], compute: ComputeConfig
) -> ProbeRecord:
    """The record with its thresholds set on the store's rows. A row with nothing to read counts as not flagged."""
    rows, record, read, peaks = store.rows, probe.record, logits != NO_TEXT, None
    if not read.any():
        roles = roles_text(record.source.roles)
        raise ProbelineError(f"None of these rows has text from {roles}, which the probe reads. Give other rows.")
    if record.peak_threshold is not None:
        if not thresholds.mostly_responses(calibration or rows, store):
            raise ProbelineError(
                "This probe watches responses, so calibrate it on rows that end in a response. Most of these do not."
            )
        peaks, with_text = np.full(len(rows), NO_TEXT), store.select([rows[at] for at in np.flatnonzero(read).tolist()])
        peaks[read] = thresholds.peak_logits(probe, with_text, pick_device(compute.device))
    if goal.threshold is not None:
        record = with_given_threshold(probe, goal.threshold).record
    else:
        if record.promise is not None and goal.max_fpr is None:
            log.warning("The promise on false alarms is dropped. To make a new one, pass --max-fpr.")
        floored = with_finite_floor(logits, np.inf), None if peaks is None else with_finite_floor(peaks, np.inf)
        weights = _chosen_weights(goal.weights, record)
        record = _without_policy(thresholds.with_thresholds(record, rows, *floored, weights, goal.max_fpr, calibration))

    def counted(values: np.ndarray, threshold: float, fitted: OperatingPoint | None) -> OperatingPoint:
        return thresholds.operating_point(values >= threshold, rows, fitted.rule if fitted else "given threshold")

    record = replace(record, operating_point=counted(logits, record.threshold, record.operating_point))
    if peaks is not None and record.peak_threshold is not None:
        record = replace(
            record, peak_operating_point=counted(peaks, record.peak_threshold, record.peak_operating_point)
        )
    if goal.threshold is None:
        thresholds.warn_of_low_recall(record)
    return record


def _without_policy(record: ProbeRecord) -> ProbeRecord:
    if record.policy is not None:
        log.warning("The cascade policy would overrule the new threshold, so it is left out. Run cascade again.")
    return replace(record, policy=None)


def _chosen_weights(given: Weights, record: ProbeRecord) -> ErrorWeights | None:
    """The weights that the user chose, now or for the probe's last threshold. None if they never did."""
    point = record.operating_point
    if given or record.weights != ErrorWeights() or (point and point.rule == "given weights"):
        return weights_from(given, record.weights)
    return None

"""Moving a probe to a fine-tune, an adapter or a quantised copy of its model, and measuring what that loses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.activations.model.model_files import locate, read_config
from probeline.activations.source import Source, relocate
from probeline.data import Row
from probeline.probe.record import ModelChange, ProbeRecord, ThresholdRule
from probeline.probe.scorer import NO_TEXT, with_finite_floor
from probeline.training.thresholds import labels_of, operating_point

LEAST_CORRELATION, MOST_AUROC_LOST, LEAST_AUROC = 0.9, 0.05, 0.7
"""Past one of these the user is told to train again. The last applies where the old model is not at hand."""


def is_same_model(first: Source, second: Source) -> bool:
    return first.same_weights(second) and first.same_template(second)


def source_on(record: ProbeRecord, model: str, compute: ComputeConfig) -> Source:
    """What the probe reads of `model`. A copy of its own model changes nothing, unless the recorded folder is gone."""
    old, new = record.source, relocate(record.source, compute, model)
    if is_same_model(old, new):
        place = Path(str(old.model))
        return new if place.is_absolute() and not place.is_dir() else old
    depth, width = _shape(new)
    own_width = record.width // len(old.layers)
    own_depth = _shape(found)[0] if (found := at_hand(old, compute)) else None
    if width != own_width or depth < old.layers[-1] or own_depth not in (None, depth):
        own = f"{own_depth} layers" if own_depth else f"at least {old.layers[-1]} layers"
        raise ProbelineError(
            f"{new.model} has {depth} layers of width {width}, but the probe's model has {own} of width {own_width}. "
            "A probe moves only to a fine-tune, an adapter or a quantised copy of its model. Train a new probe."
        )
    return new


def _shape(source: Source) -> tuple[int, int]:
    config = read_config(*locate(str(source.model), source.revision)[:2]).get_text_config()
    return config.num_hidden_layers, config.hidden_size


def at_hand(source: Source, compute: ComputeConfig) -> Source | None:
    """The source as it lies on disk, or None if its model is gone or was overwritten."""
    try:
        if Path(str(source.model)).is_absolute() and not Path(str(source.model)).is_dir():
            return None
        found = relocate(source, compute)
    except ProbelineError:
        return None
    return found if is_same_model(source, found) else None


def data_for(source: Source, given: Dataset) -> Dataset:
    """The data, without its store if another model made that."""
    return given if given.store is None or is_same_model(source, given.store.source) else Dataset(given.rows)


def measured_change(
    old: ProbeRecord, new: ProbeRecord, rows: Sequence[Row], before: np.ndarray | None, after: np.ndarray
) -> ModelChange:
    """`before` and `after` are the rows' logits on the old and on the new model."""
    rule: ThresholdRule = "given threshold"
    positive = labels_of(rows) == 1

    def auroc(logits: np.ndarray) -> float | None:
        return metrics.auroc(with_finite_floor(logits, 0), positive) if 0 < positive.sum() < len(rows) else None

    change = ModelChange(
        old_weights=str(old.source.weights),
        unchanged=operating_point(after >= old.threshold, rows, rule),
        auroc_after=auroc(after),
    )
    if before is not None:
        read = (before != NO_TEXT) & (after != NO_TEXT)
        pairs = np.stack([before[read], after[read]])
        change = replace(
            change,
            before=operating_point(before >= old.threshold, rows, rule),
            auroc_before=auroc(before),
            correlation=float(np.corrcoef(pairs)[0, 1]) if pairs.std(1).all() else None,
            mean_shift=float((pairs[1] - pairs[0]).mean()),
            same_decision=float(((before >= old.threshold) == (after >= new.threshold)).mean()),
        )
    _warn_of_loss(change)
    return change


def _warn_of_loss(change: ModelChange) -> None:
    least = LEAST_AUROC if change.auroc_before is None else change.auroc_before - MOST_AUROC_LOST
    if change.auroc_after is None and change.correlation is None:
        log.warning("Without the old model or rows of both classes, nothing shows that the probe works on this model.")
    elif (change.auroc_after is not None and change.auroc_after < least) or (
        change.correlation is not None and change.correlation < LEAST_CORRELATION
    ):
        log.warning("The probe carries over poorly to this model. Train a new probe on it.")

"""Setting a probe's thresholds: by the lowest weighted error, or by a promise on false alarms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from probeline import metrics
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.activations.tokens import MESSAGE
from probeline.data import Row
from probeline.metrics.thresholds import FALLBACK_FPR, with_fallback
from probeline.probe.probe import Probe
from probeline.probe.record import OperatingPoint, ProbeRecord, Promise, ThresholdRule
from probeline.training.promise import CONFIDENCE, promised_threshold

ScoredRows = tuple[Sequence[Row], np.ndarray]


def labels_of(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.label for row in rows])


def costs_of(rows: Sequence[Row], weights: metrics.ErrorWeights) -> np.ndarray:
    return metrics.row_costs([row.kind for row in rows], [row.dataset for row in rows], weights)


def fit_threshold(
    values: np.ndarray, rows: Sequence[Row], weights: metrics.ErrorWeights | None, augmented: ScoredRows | None = None
) -> tuple[float, ThresholdRule]:
    """The threshold with the lowest weighted error, for one value of each row, and the rule that set it.

    `weights` of None are the defaults. If those flag next to nothing, the threshold drops to `FALLBACK_FPR`.
    `augmented` rows count towards the error, as one more set of each class.
    """
    positive = labels_of(rows) == 1
    every, logits = ([*rows, *augmented[0]], np.concatenate([values, augmented[1]])) if augmented else (rows, values)
    threshold, _ = metrics.best_threshold(logits, labels_of(every), costs_of(every, weights or metrics.ErrorWeights()))
    if weights is not None:
        return threshold, "given weights"
    lowered = with_fallback(threshold, values, positive)
    return lowered, "fallback" if lowered < threshold else "default weights"


def with_thresholds(
    record: ProbeRecord,
    rows: Sequence[Row],
    logits: np.ndarray,
    peaks: np.ndarray | None,
    weights: metrics.ErrorWeights | None,
    max_fpr: float | None = None,
    calibration: Sequence[Row] = (),
    augmented: ScoredRows | None = None,
) -> ProbeRecord:
    """The record with its thresholds set, and with their misses and false alarms on `rows`.

    `peaks` are the `peak_logits` of a probe of responses. `calibration` holds those of `rows` that back `max_fpr`.
    """
    position = {row.key: at for at, row in enumerate(rows)}

    def fitted(values: np.ndarray, augmented: ScoredRows | None = None) -> tuple[float, OperatingPoint]:
        if max_fpr is None:
            threshold, rule = fit_threshold(values, rows, weights, augmented)
        else:
            negatives = values[[position[row.key] for row in calibration]]
            threshold, rule = promised_threshold(negatives, calibration, max_fpr), "promise"
            if augmented:
                threshold = max(threshold, _cut_above(augmented[1][labels_of(augmented[0]) == 0], max_fpr))
        return threshold, operating_point(values >= threshold, rows, rule)

    threshold, point = fitted(logits.astype(float), augmented)
    peak_threshold, peak_point = (None, None) if peaks is None else fitted(peaks)
    used, error = weights or metrics.ErrorWeights(), None
    if {row.label for row in rows} == {0, 1}:
        error = metrics.weighted_error(logits >= threshold, labels_of(rows), costs_of(rows, used))
    return replace(
        record,
        threshold=threshold,
        operating_point=point,
        peak_threshold=peak_threshold,
        peak_operating_point=peak_point,
        promise=None if max_fpr is None else Promise(max_fpr, CONFIDENCE, len(calibration)),
        weights=used,
        validation_error=error,
    )


def _cut_above(negatives: np.ndarray, share: float) -> float:
    """The lowest threshold that flags at most this share of the logits."""
    if not len(negatives):
        return -np.inf
    return float(np.nextafter(np.sort(negatives)[-1 - int(share * len(negatives))], np.inf))


def operating_point(flagged: np.ndarray, rows: Sequence[Row], rule: ThresholdRule) -> OperatingPoint:
    """Rows without a label count as negatives."""
    positive = labels_of(rows) == 1
    return OperatingPoint(
        rule=rule,
        misses=int((~flagged[positive]).sum()),
        positives=int(positive.sum()),
        false_alarms=int(flagged[~positive].sum()),
        negatives=int((~positive).sum()),
    )


def warn_of_low_recall(record: ProbeRecord) -> None:
    """Say if a threshold is the fallback, or catches next to nothing."""
    for name, point in (("threshold", record.operating_point), ("live threshold", record.peak_operating_point)):
        if point is None:
            continue
        if point.rule == "fallback":
            log.warning(
                "The default weights favour flagging next to nothing on these rows, so the %s is set at %.0f%% false "
                "alarms. It catches %d of %d positives. Choose another trade-off with --max-fpr or --weights.",
                *(name, 100 * FALLBACK_FPR, point.positives - point.misses, point.positives),
            )
        elif point.catches_little:
            remedy = "Allow a higher --max-fpr" if point.rule == "promise" else "Raise --weights.positive"
            log.warning(
                "The %s flags next to nothing: it catches %d of %d positives. %s, or train a better probe.",
                *(name, point.positives - point.misses, point.positives, remedy),
            )


def count_responses(rows: Sequence[Row], store: Store) -> int:
    """How many of the rows end in a response that the store holds."""
    if not store.source.reads_replies:
        return 0
    return sum(bool(row.messages) and row.messages[-1].role == "assistant" for row in rows)


def mostly_responses(rows: Sequence[Row], store: Store) -> bool:
    """Whether these rows make a probe of responses, which a live monitor also runs on generated tokens."""
    return 2 * count_responses(rows, store) >= len(rows)


def announce_mode(rows: Sequence[Row], store: Store) -> None:
    """Say whether these rows make a probe of prompts or of responses, if any of them ends in a response."""
    if count := count_responses(rows, store):
        mode = "responses: a live monitor reads prompts and generated tokens"
        mode = mode if mostly_responses(rows, store) else "prompts: a live monitor reads no generated token"
        log.info("%d of %d rows end in a response, so this is a probe of %s.", count, len(rows), mode)


def peak_logits(probe: Probe, store: Store, device: torch.device) -> np.ndarray:
    """Each row's highest running logit from the end of its prompt on. Without a response, that is its logit."""
    found = np.empty(len(store))
    for at, row in enumerate(store.rows):
        running = probe.trace(store.read(at), device).running
        response = np.flatnonzero(store.tokens(at)[:, MESSAGE] == len(row.messages) - 1)
        has_response = len(response) and row.messages[-1].role == "assistant"
        found[at] = running[max(0, response[0] - 1) : response[-1] + 1].max() if has_response else running[-1]
    return found

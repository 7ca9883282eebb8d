"""Thresholds from labelled rows: the lowest weighted error, or a promise on false alarms."""

from collections.abc import Sequence

import numpy as np
import torch

from probeline import metrics
from probeline._util.errors import ProbelineError
from probeline.activations.store.store import Store
from probeline.activations.tokens import MESSAGE
from probeline.data import Row, one_per_family
from probeline.probe.probe import Probe
from probeline.probe.record import Promise

CONFIDENCE = 0.95


def labels_of(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.label for row in rows])


def costs_of(rows: Sequence[Row], weights: metrics.ErrorWeights) -> np.ndarray:
    return metrics.row_costs([row.kind for row in rows], [row.dataset for row in rows], weights)


def calibration_rows(rows: Sequence[Row], max_fpr: float) -> list[Row]:
    """One negative row from each family, because the bound on false alarms needs independent rows."""
    negatives = [row for row in rows if not row.label]
    chosen = [negatives[at] for at in one_per_family(negatives)]
    if len(chosen) < (needed := metrics.rows_needed(max_fpr, CONFIDENCE)):
        raise ProbelineError(
            f"--max-fpr {max_fpr:g} with {CONFIDENCE:.0%} confidence needs {needed:,} negative calibration rows, "
            f"no two of one group or text, and there are {len(chosen):,}. Add {needed - len(chosen):,} more, "
            "or allow a higher rate."
        )
    return chosen


def promised_threshold(logits: np.ndarray, max_fpr: float) -> tuple[float, Promise]:
    return metrics.threshold_for_fpr(logits, max_fpr, CONFIDENCE), Promise(max_fpr, CONFIDENCE, len(logits))


def fit_threshold(
    values: np.ndarray, rows: Sequence[Row], max_fpr: float | None, weights: metrics.ErrorWeights
) -> float:
    """The threshold for `values`, one for each row. With `max_fpr`, the rows come from `calibration_rows`."""
    if max_fpr is not None:
        return promised_threshold(values, max_fpr)[0]
    return metrics.best_threshold(values, labels_of(rows), costs_of(rows, weights))[0]


def split_validation(validation: Sequence[Row], max_fpr: float) -> tuple[list[Row], list[Row]]:
    """Split validation rows into those that select a seed or layer and those that calibrate the chosen one."""
    candidates = calibration_rows(validation, max_fpr)
    needed = metrics.rows_needed(max_fpr, CONFIDENCE)
    calibration = candidates[: max(needed, len(candidates) * 3 // 4)]
    ties = {tie for row in calibration for tie in (row.key, row.group) if tie is not None}
    selection = [row for row in validation if row.key not in ties and row.group not in ties]
    if len({row.label for row in selection}) < 2:
        raise ProbelineError(
            f"--max-fpr {max_fpr:g} takes {needed:,} negative validation rows, which leaves too few to choose "
            "a seed or layer. Add validation rows, or train one seed on one layer."
        )
    return selection, calibration


def response_rows(rows: Sequence[Row], store: Store) -> list[Row]:
    """The rows that end in a response which the store holds."""
    if "assistant" not in (store.source.roles or ["assistant"]):
        return []
    return [row for row in rows if row.messages and row.messages[-1].role == "assistant"]


def peak_logits(probe: Probe, store: Store, device: torch.device) -> np.ndarray:
    """Each row's highest running logit from the end of its prompt on. Without a response, that is its logit."""
    found = np.empty(len(store))
    for at, row in enumerate(store.rows):
        running = probe.trace(store.read(at), device).running
        response = np.flatnonzero(store.tokens(at)[:, MESSAGE] == len(row.messages) - 1)
        has_response = len(response) and row.messages[-1].role == "assistant"
        found[at] = running[max(0, response[0] - 1) : response[-1] + 1].max() if has_response else running[-1]
    return found

"""What every statistic asks of its input."""

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError, some


def finite_logits(logits: ArrayLike) -> np.ndarray:
    """Logits as float64. NaN is below no threshold and above none, so it would pass as not flagged."""
    values = np.asarray(logits, dtype=np.float64)
    bad = np.unique(np.nonzero(~np.isfinite(values))[0])
    if len(bad):
        raise ProbelineError(
            f"The logits at positions {some(bad.tolist())} are NaN or infinite. Score those rows again."
        )
    return values


def positives(labels: ArrayLike, beside: np.ndarray) -> np.ndarray:
    """Labels as booleans, one for each entry of `beside`."""
    values = np.asarray(labels)
    if values.ndim != 1 or values.shape != beside.shape or not len(values):
        raise ProbelineError(
            f"Labels of shape {values.shape} came with scores of shape {beside.shape}. "
            "Pass one label and one score for each row, and at least one row."
        )
    if not ((values == 0) | (values == 1)).all():
        raise ProbelineError("Labels must be 0 or 1.")
    return values.astype(bool)


def both_classes(logits: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The sorted logits of the negative rows and of the positive rows."""
    values = finite_logits(logits)
    positive = positives(labels, values)
    if positive.all() or not positive.any():
        raise ProbelineError("Ranking cannot be measured on one class. Pass positive and negative rows.")
    return np.sort(values[~positive]), np.sort(values[positive])

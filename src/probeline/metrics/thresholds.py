"""Where to cut. A row is flagged when its logit is at or above the threshold."""

import math

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError
from probeline.metrics.checks import finite_logits, positives
from probeline.metrics.weighted import weighted_error

ROUNDING = 1e-12
"""Errors closer than this are equal: they differ by the order of a sum."""
MIN_RECALL = 0.25
"""A threshold that catches a smaller share of the positives flags next to nothing."""
FALLBACK_FPR = 0.05
"""The false-alarm rate that sets the threshold where the default weights would flag next to nothing."""


def best_threshold(logits: ArrayLike, labels: ArrayLike, costs: ArrayLike) -> tuple[float, float]:
    """The threshold with the lowest weighted error, and that error.

    Among equally good cuts it is the middle of the widest gap between logits. Flagging every row or none
    is chosen only when it is strictly best, with a threshold at least 1 beyond the extreme logit.
    """
    values = finite_logits(logits)
    positive = positives(labels, values)
    levels, level_of = np.unique(values, return_inverse=True)
    # Cut k clears the k lowest levels: their positives become misses, their negatives stop being alarms.
    change = np.bincount(level_of, weights=np.where(positive, 1, -1) * np.asarray(costs))
    errors = np.concatenate([[0], np.cumsum(change)])
    widths = np.concatenate([[0], np.diff(levels), [0]])
    cut = int(np.argmax(np.where(errors <= errors.min() + ROUNDING, widths, -1)))
    if cut == 0:
        threshold = levels[0] - 1
    elif cut == len(levels):
        threshold = _above(levels[-1] + 1)
    else:
        low, high = levels[cut - 1 : cut + 1]
        middle = low / 2 + high / 2
        # A monitor may compare in float32, where the middle of a narrow gap can round down onto `low`.
        threshold = middle if np.float32(middle) > np.float32(low) else high
    return float(threshold), weighted_error(values >= threshold, positive, costs)


def with_fallback(threshold: float, logits: np.ndarray, positive: np.ndarray) -> float:
    """`threshold`, or if it catches less than `MIN_RECALL`, the one at `FALLBACK_FPR` where that is lower."""
    if (logits[positive] >= threshold).mean() >= MIN_RECALL:
        return threshold
    negatives = logits[~positive]
    # A threshold above all but k of n negatives flags (k + 1) / (n + 1) of new ones, on average.
    return min(threshold, threshold_allowing(negatives, max(0, int(FALLBACK_FPR * (len(negatives) + 1)) - 1)))


def rows_needed(max_fpr: float, confidence: float = 0.95) -> int:
    """The fewest negative rows that can support a promise of `max_fpr`."""
    for name, value in (("false-positive rate", max_fpr), ("confidence", confidence)):
        if not 1e-12 <= value < 1:
            raise ProbelineError(f"The {name} is {value}. Use a fraction between 0 and 1: 0.05 means 5%.")
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_fpr))


def threshold_for_fpr(negative_logits: ArrayLike, max_fpr: float, confidence: float = 0.95) -> float:
    """The lowest threshold whose false-positive rate is at most `max_fpr`, with the given confidence.

    It holds for any distribution of logits, if the rows are independent, are drawn like future traffic,
    and had no part in fitting or choosing the probe.
    """
    values = finite_logits(negative_logits)
    return threshold_allowing(values, false_alarms_allowed(values.size, max_fpr, confidence))


def false_alarms_allowed(count: int, max_fpr: float, confidence: float = 0.95) -> int:
    """How many of `count` independent negative rows a threshold may flag, and still promise `max_fpr`."""
    from scipy.special import bdtr

    if count < (needed := rows_needed(max_fpr, confidence)):
        raise ProbelineError(
            f"Promising a false-positive rate of at most {max_fpr:g} with {100 * confidence:g}% confidence "
            f"needs {needed:,} negative calibration rows, and there are {count:,}. "
            f"Add {needed - count:,} more, or allow a higher rate."
        )
    # A threshold above all but k rows breaks the promise with probability P(Binomial(n, max_fpr) <= k).
    return int((bdtr(np.arange(1, count), count, max_fpr) <= 1 - confidence).sum())


def threshold_allowing(negative_logits: ArrayLike, false_alarms: int) -> float:
    """The lowest threshold that flags at most this many of the rows."""
    return _above(np.sort(finite_logits(negative_logits), axis=None)[-1 - false_alarms])


def _above(value: float) -> float:
    """The next number that is above `value` in float32 as well as in float64."""
    return float(np.nextafter(np.float32(value), np.float32(np.inf)))

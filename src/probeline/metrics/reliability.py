"""Whether a probe's probabilities mean what they say."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from probeline.metrics.checks import finite_logits, positives

BINS = 10


@dataclass(frozen=True)
class ReliabilityBin:
    rows: int
    probability: float
    """The mean predicted probability."""
    positive_rate: float


@dataclass(frozen=True)
class Calibration:
    ece: float
    """Expected calibration error: the gap between probability and positive rate, averaged over rows."""
    brier: float
    bins: tuple[ReliabilityBin, ...]
    """The tenths of the probability scale that hold rows."""


def calibration(logits: ArrayLike, labels: ArrayLike) -> Calibration:
    """Compare `sigmoid(logits)` with the labels."""
    probability = np.exp(-np.logaddexp(0, -finite_logits(logits)))
    positive = positives(labels, probability)
    bin_of = np.minimum((probability * BINS).astype(int), BINS - 1)
    bins = tuple(
        ReliabilityBin(int(inside.sum()), float(probability[inside].mean()), float(positive[inside].mean()))
        for inside in (bin_of == index for index in np.unique(bin_of))
    )
    ece = sum(part.rows * abs(part.probability - part.positive_rate) for part in bins) / len(positive)
    return Calibration(ece, float(((probability - positive) ** 2).mean()), bins)

"""Accuracy, AUC and F1, by token and by response, with intervals that count groups and not tokens."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from probeline import metrics
from probeline.metrics import Interval
from probeline.metrics.ranking import token_auroc_interval

LEVELS, MEASURES = ("token", "response"), ("accuracy", "auc", "f1")


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class GroupedScores:
    """Scores that flag above 0, with the label and group of each."""

    scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def estimates(self) -> dict[str, Estimate]:
        """Empty unless both classes are present."""
        if len(np.unique(self.labels)) < 2:
            return {}
        flagged, positive = self.scores > 0, self.labels == 1
        area = token_auroc_interval(self.scores, self.labels, self.groups)
        # F1 rises with the accuracy among everything but the true negatives, so it takes that rate's interval.
        overlap = _accuracy(*(each[flagged | positive] for each in (flagged != positive, self.groups)))
        return {
            "accuracy": _accuracy(flagged != positive, self.groups),
            "auc": Estimate(metrics.auroc(self.scores, self.labels), *area),
            "f1": Estimate(*(2 * each / (1 + each) for each in overlap)),
        }

    def gain_over(self, other: "GroupedScores") -> Estimate:
        """The difference in AUC, paired by group."""
        gain = metrics.auroc(self.scores, self.labels) - metrics.auroc(other.scores, other.labels)
        return Estimate(gain, *metrics.auroc_gain(self.scores, other.scores, self.labels, self.groups))


def samples(logits: np.ndarray, row: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, GroupedScores]:
    """`logits` and `row` have one value a token, and `labels` and `groups` one a row."""
    logits, (rows, index) = logits.astype(float), np.unique(row, return_inverse=True)
    # The logit of the mean probability, as the saved probe computes it.
    belief, doubt = (np.log(np.bincount(index, expit(sign * logits.clip(-60, 60)))) for sign in (1, -1))
    return {
        "token": GroupedScores(logits, labels[row], groups[row]),
        "response": GroupedScores(belief - doubt, labels[rows], groups[rows]),
    }


def _accuracy(wrong: np.ndarray, groups: np.ndarray) -> Estimate:
    error: Interval = metrics.rate_interval(wrong, groups)
    return Estimate(1 - float(wrong.mean()), 1 - error.high, 1 - error.low)

"""The error that a search minimises, on one part of the rows."""

from collections.abc import Sequence

import numpy as np

from probeline import metrics
from probeline.data import Row
from probeline.search.settings import Searching
from probeline.training.thresholds import costs_of, labels_of

RATE_WEIGHTS = {
    "short false alarms": 200.0,
    "long false alarms": 40.0,
    "hard-negative false alarms": 6.7,
    "short misses": 4.0,
    "long misses": 4.0,
}
"""From appendix F of arXiv 2601.11516. They are divided by the largest, so that 1 is the worst error."""


class Objective:
    def __init__(self, rows: Sequence[Row], lengths: np.ndarray, settings: Searching) -> None:
        self.labels, self.costs = labels_of(rows), costs_of(rows, settings.weights)
        self._weighted = settings.objective == "weighted"
        names = np.array([_rate_of(row, is_long(n, settings)) for row, n in zip(rows, lengths, strict=True)])
        self._members = {name: names == name for name in RATE_WEIGHTS if name in names}

    def rates(self, flagged: np.ndarray) -> dict[str, float]:
        return {name: float((flagged != self.labels)[rows].mean()) for name, rows in self._members.items()}

    def error(self, flagged: np.ndarray) -> float:
        if self._weighted:
            return metrics.weighted_error(flagged, self.labels, self.costs)
        return max(_share(name) * rate for name, rate in self.rates(flagged).items())

    def threshold(self, logits: np.ndarray) -> float:
        """The threshold with the lowest error."""
        if self._weighted:
            return metrics.best_threshold(logits, self.labels, self.costs)[0]
        levels = np.unique(logits)
        cuts = np.concatenate([levels[:1] - 1, levels[:-1] / 2 + levels[1:] / 2, levels[-1:] + 1])
        rates = []
        for name, rows in self._members.items():
            cleared = np.searchsorted(np.sort(logits[rows]), cuts) / rows.sum()
            rates.append(_share(name) * (cleared if name.endswith("misses") else 1 - cleared))
        # A maximum is flat over many cuts. The other rates, then the width of the gap, tell those apart.
        gaps = np.concatenate([[0], np.diff(levels), [0]])
        return float(cuts[np.lexsort((-gaps, np.sum(rates, 0).round(12), np.max(rates, 0).round(12)))[0]])


def is_long(tokens: int, settings: Searching) -> bool:
    return 2 * tokens >= settings.long_tokens


def _rate_of(row: Row, long: bool) -> str:
    if row.kind == "hard_negative":
        return "hard-negative false alarms"
    return f"{'long' if long else 'short'} {'misses' if row.label else 'false alarms'}"


def _share(name: str) -> float:
    return RATE_WEIGHTS[name] / max(RATE_WEIGHTS.values())

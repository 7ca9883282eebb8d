"""The error that a search minimises, and the rows that it is measured on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probeline import metrics
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.studies.search.config import SearchConfig
from probeline.training.stitching import stitched
from probeline.training.thresholds import costs_of, labels_of

RATE_WEIGHTS = {
    "short false alarms": 200.0,
    "long false alarms": 40.0,
    "hard-negative false alarms": 6.7,
    "short misses": 4.0,
    "long misses": 4.0,
}
"""From appendix F of arXiv 2601.11516. They are divided by the largest, so that 1 is the worst error."""
LONG_ROWS = 48
"""Made for each part and class."""
POOLS = 12
"""A long row takes its filler from one pool. On small data, one odd row would otherwise lie in all of them.
The rows of a pool are one group, since they repeat the same filler."""


class Objective:
    def __init__(self, rows: Sequence[Row], lengths: np.ndarray, settings: SearchConfig) -> None:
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


def is_long(tokens: int, settings: SearchConfig) -> bool:
    return 2 * tokens >= settings.long_tokens


def _rate_of(row: Row, long: bool) -> str:
    if row.kind == "hard_negative":
        return "hard-negative false alarms"
    return f"{'long' if long else 'short'} {'misses' if row.label else 'false alarms'}"


def _share(name: str) -> float:
    return RATE_WEIGHTS[name] / max(RATE_WEIGHTS.values())


def with_long_rows(store: Store, settings: SearchConfig) -> Store:
    """The store, with stitched long rows of each class that has none."""
    has = {row.label for row, tokens in zip(store.rows, store.lengths, strict=True) if is_long(tokens, settings)}
    if len(has) == 2:
        return store
    positives, negatives = ([row for row in store.rows if row.label == label] for label in (1, 0))
    filler = sorted([row for row in negatives if row.kind == "benign"] or negatives, key=lambda row: row.key)
    made: list[Row] = []
    for pool in range(pools := min(POOLS, len(filler))):
        some = store.select([*filler[pool::pools], *positives])
        rows = stitched(some, 2 * (LONG_ROWS // pools), settings.long_tokens, settings.seed + pool).rows
        made += [replace(row, group=f"stitched {pool}") for row in rows]
    return store.select([*store.rows, *(row for row in made if row.label not in has)])

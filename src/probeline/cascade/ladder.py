"""Rows in order of logit, with running sums that measure any band in constant time.

Cut `k` lies below the `k`-th distinct logit, so tied rows are never parted. A pair of cuts `i <= j` clears what lies
below `i`, flags what lies above `j` and defers the rest.
"""

import numpy as np

Cuts = tuple[int, int]


class Ladder:
    """The weighted error of the cuts `(i, j)` is `judge_error + cleared[i] + flagged[j]`."""

    def __init__(self, logits: np.ndarray, labels: np.ndarray, judged: np.ndarray, costs: np.ndarray) -> None:
        """`judged` says whether each row is flagged when deferred, and `costs` what misjudging it adds."""
        self.levels, self._level_of = np.unique(np.asarray(logits, dtype=np.float64), return_inverse=True)
        lost = costs * (judged != labels)
        self.judge_error = float(lost.sum())
        self.cleared = self.running(costs * labels - lost)
        self.flagged = np.append(np.cumsum(np.bincount(self._level_of, costs * ~labels - lost)[::-1])[::-1], 0)
        self.rows = self.running(np.ones(len(logits)))

    def running(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' values below each cut."""
        return np.append(0, np.cumsum(np.bincount(self._level_of, values)))

    def error(self, i: int | np.ndarray, j: int | np.ndarray) -> np.ndarray:
        return np.clip(self.judge_error + self.cleared[i] + self.flagged[j], 0, 1)

    def cuts(self, low: float | np.ndarray, high: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where bounds fall among these rows. An unbounded side is infinite."""
        j = np.searchsorted(self.levels, high, "left")
        return np.minimum(np.searchsorted(self.levels, low, "right"), j), np.asarray(j)

    def bounds(self, i: int, j: int) -> tuple[float, float]:
        """`(low, high)` in the middle of the gaps, where rounding in a later run is least likely to move a row."""
        low, high = self._gap(i)[0], self._gap(j)[1]
        if i == j:
            return low, high
        return low if i else -np.inf, high if j < len(self.levels) else np.inf

    def _gap(self, cut: int) -> tuple[float, float]:
        """Its middle, as a `low` and as a `high`. They differ only if no number lies inside the gap."""
        levels = self.levels
        below = levels[cut - 1] if cut else np.nextafter(levels[0] - 2, -np.inf)
        above = levels[cut] if cut < len(levels) else np.nextafter(levels[-1] + 2, np.inf)
        middle = float(below / 2 + above / 2)
        return (middle, middle) if below < middle < above else (float(below), float(above))

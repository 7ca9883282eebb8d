"""The best bands: the exact frontier, the best within a budget, and the symmetric ones."""

import numpy as np

from probeline.metrics.thresholds import ROUNDING

Cuts = tuple[int, int]
TIE = 1e-10
"""A tiny penalty on the share of rows deferred, so that of equally good bands the narrowest wins."""
BAND_POINTS = 100


class SortedCosts:
    """Cumulative error costs over the sorted distinct logits.

    The cuts `(i, j)` clear the `i` lowest logits, flag those from position `j`, and defer the rest. Their weighted
    error is `judge_error + cleared[i] + flagged[j]`.
    """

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


def best_cut(sorted_costs: SortedCosts) -> Cuts:
    """The lowest error with nothing deferred. Of equals, the cut in the widest gap."""
    errors = sorted_costs.cleared + sorted_costs.flagged
    widths = np.concatenate([[0], np.diff(sorted_costs.levels), [0]])
    cut = int(np.argmax(np.where(errors <= errors.min() + ROUNDING, widths, -1)))
    return cut, cut


def lower_hull(sorted_costs: SortedCosts) -> list[Cuts]:
    """The vertices of the lower convex hull of (rows deferred, error), from deferring nothing to everything.

    The slope between two known points is a price per call. The cheapest band at that price either lies below their
    chord, and is one more point, or shows that the chord is an edge.
    """
    rows, cleared, flagged = sorted_costs.rows, sorted_costs.cleared, sorted_costs.flagged
    starts, ends = _corners(rows, cleared), _corners(rows, flagged)
    last_start = np.searchsorted(starts, ends, "right") - 1
    start_rows, start_errors, end_rows, end_errors = rows[starts], cleared[starts], rows[ends], flagged[ends]

    def cheapest(price: float) -> Cuts:
        below = start_errors - price * start_rows
        end = int(np.argmin(np.minimum.accumulate(below)[last_start] + end_errors + price * end_rows))
        return int(starts[np.argmin(below[: last_start[end] + 1])]), int(ends[end])

    def point(cuts: Cuts) -> tuple[float, float]:
        return rows[cuts[1]] - rows[cuts[0]], cleared[cuts[0]] + flagged[cuts[1]]

    def under(left: Cuts, middle: Cuts, right: Cuts) -> bool:
        (x0, y0), (x, y), (x1, y1) = map(point, (left, middle, right))
        return x0 < x < x1 and y < y0 + (y1 - y0) * (x - x0) / (x1 - x0) - ROUNDING

    hull, pending = [best_cut(sorted_costs)], [(0, len(sorted_costs.levels))]
    while pending:
        (x0, y0), (x1, y1) = point(hull[-1]), point(pending[-1])
        found = cheapest((y0 - y1) / (x1 - x0))
        if under(hull[-1], found, pending[-1]):
            pending.append(found)
            continue
        # Among equally cheap bands, the one found may have been in the middle of an edge.
        while len(hull) > 1 and not under(hull[-2], hull[-1], pending[-1]):
            hull.pop()
        hull.append(pending.pop())
    return hull


def _corners(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The ends, and where the curve bends upwards. From any other cut, one of its neighbours is as cheap."""
    slopes = np.diff(y) / np.diff(x)
    return np.flatnonzero(np.concatenate([[True], slopes[1:] > slopes[:-1], [True]]))


def best_within_budget(sorted_costs: SortedCosts, spent: np.ndarray, budget: float) -> Cuts:
    """The lowest error of all bands with `spent[j] - spent[i] <= budget`, whether on the hull or not."""
    share = TIE * sorted_costs.rows / sorted_costs.rows[-1]
    below, ends = sorted_costs.cleared - share, np.arange(len(spent))
    firsts = np.minimum(np.searchsorted(spent, spent - budget * (1 + 1e-9)), ends)
    # The minimum over each window firsts[j]..j, from two overlapping runs whose length is a power of two.
    lengths, lowest, runs, length = ends - firsts + 1, np.empty(len(spent)), below, 1
    while length <= lengths.max():
        fit = np.flatnonzero((lengths >= length) & (lengths < 2 * length))
        lowest[fit] = np.minimum(runs[firsts[fit]], runs[fit - length + 1])
        runs, length = np.minimum(runs[:-length], runs[length:]), 2 * length
    j = int(np.argmin(lowest + sorted_costs.flagged + share))
    return int(firsts[j] + np.argmin(below[firsts[j] : j + 1])), j


def symmetric_widths(sorted_costs: SortedCosts, threshold: float) -> np.ndarray:
    """Half-widths of bands around the threshold: 0, infinity, the best one, and a spread of those between."""
    distances = np.unique(np.abs(sorted_costs.levels - threshold))
    widths = np.concatenate([[0], distances[:-1] / 2 + distances[1:] / 2, [np.inf]])
    errors = sorted_costs.error(*sorted_costs.cuts(threshold - widths, threshold + widths))
    best = int(np.argmax(errors <= errors.min() + ROUNDING))
    spread = np.geomspace(1, len(widths), BAND_POINTS).round() - 1 if len(widths) > BAND_POINTS else range(len(widths))
    return widths[np.union1d(spread, [best]).astype(int)]

"""Measuring bands on the rows of one split."""

import numpy as np

from probeline import metrics
from probeline.cascade.costs import PER_ROWS, Tariff, traffic_shares
from probeline.cascade.ladder import Ladder
from probeline.cascade.results import Figures
from probeline.cascade.scores import NO_VERDICT, Scores
from probeline.evaluation.truth import FEW_GROUPS, KINDS
from probeline.metrics import ErrorWeights, Interval
from probeline.metrics.intervals import codes

Band = tuple[float, float]
"""`(low, high)`. An unbounded side is infinite."""
EVERYTHING: Band = (-np.inf, np.inf)
MOST_GROUPS = 5000
"""Beyond this, groups are resampled in bundles. That keeps the variance, and bounds the time."""


def error_costs(scores: Scores, weights: ErrorWeights) -> np.ndarray:
    return metrics.row_costs([KINDS[kind] for kind in scores.kinds.tolist()], scores.datasets.tolist(), weights)


class Measure:
    def __init__(self, scores: Scores, costs: np.ndarray, fallback: float, tariff: Tariff, prevalence: float) -> None:
        """A deferred row without a verdict is flagged from the logit `fallback`."""
        self.scores, self.costs = scores, costs
        self.judged = np.where(scores.verdicts == NO_VERDICT, scores.logits >= fallback, scores.verdicts == 1)
        self.ladder = Ladder(scores.logits, scores.labels, self.judged, costs)
        shares, prices = traffic_shares(scores, prevalence), tariff.judging(scores)
        self.traffic = None if shares is None else self.ladder.running(shares)
        self.spent = None if shares is None else self.ladder.running(PER_ROWS * shares * prices)
        self.probe_cost = 0.0 if shares is None else float(PER_ROWS * tariff.probe_token * shares @ scores.tokens)

    def error(self, band: Band) -> float:
        return float(self.ladder.error(*self.ladder.cuts(*band)))

    def figures(self, bands: list[Band], probe: Band, chosen: Band) -> list[Figures]:
        """The probe, the judge and the chosen band are resampled. Other intervals blend those of the first two."""
        exact = [probe, EVERYTHING, chosen]
        intervals = dict(zip(exact, self._intervals(np.stack([self._wrong(each) for each in exact], 1)), strict=True))
        parts = [(self.error(each), intervals[each]) for each in exact[:2]]
        found = []
        for band in bands:
            (i, j), error, rows = self.ladder.cuts(*band), self.error(band), self.ladder.rows
            deferred = float((rows[j] - rows[i]) / rows[-1])
            low, high = intervals.get(band) or metrics.cascade_interval(error, deferred, *parts)
            traffic = cost = None
            if self.traffic is not None and self.spent is not None:
                traffic = _tidy(self.traffic[j] - self.traffic[i])
                cost = _tidy(self.spent[j] - self.spent[i] + (0 if band == EVERYTHING else self.probe_cost))
            interval = Interval(min(low, error), max(high, error))
            found.append(Figures(deferred=deferred, error=error, interval=interval, traffic=traffic, cost=cost))
        return found

    def gap(self, band: Band, other: Band) -> Interval:
        """The interval of one band's error minus the other's, on the same rows."""
        return self._intervals((self._wrong(band) - self._wrong(other))[:, None], lowest=-1)[0]

    def _wrong(self, band: Band) -> np.ndarray:
        logits = self.scores.logits
        flagged = (logits >= band[1]) | ((logits > band[0]) & self.judged)
        return (flagged != self.scores.labels).astype(float)

    def _intervals(self, losses: np.ndarray, lowest: float = 0) -> list[Interval]:
        scores = self.scores
        sets, groups = codes(scores.datasets * len(KINDS) + scores.kinds), codes(scores.groups) % MOST_GROUPS
        sizes = np.bincount(np.unique(sets * MOST_GROUPS + groups) // MOST_GROUPS)
        strata = np.where(sizes[sets] >= FEW_GROUPS, len(KINDS) + sets, scores.kinds)
        return metrics.group_intervals(losses, self.costs, strata, groups, lowest)


def _tidy(total: float) -> float:
    """Without the last digits of a long sum, which would show a band that meets its budget as just over it."""
    return float(f"{total:.10g}")

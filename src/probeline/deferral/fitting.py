"""Fitting a cascade's band on the validation rows of a scores table, and measuring it on the test rows."""

import math
from collections.abc import Iterator

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError
from probeline.deferral import frontier
from probeline.deferral.config import CascadeConfig
from probeline.deferral.frontier import SortedCosts
from probeline.deferral.results import BandResult, Cascade, FrontierPoint
from probeline.deferral.scores import NO_VERDICT, PER_ROWS, Prices, ScoresTable, traffic_shares
from probeline.evaluation.ground_truth import FEW_GROUPS, KINDS
from probeline.evaluation.results import Difference, significance_of
from probeline.llm.judge import NoVerdict
from probeline.metrics import ErrorWeights, Interval
from probeline.metrics.intervals import codes
from probeline.metrics.thresholds import MIN_RECALL, ROUNDING, with_fallback

Band = tuple[float, float]
"""`(low, high)`. An unbounded side is infinite."""
EVERYTHING: Band = (-np.inf, np.inf)
MOST_GROUPS = 5000
"""Beyond this, groups are resampled in bundles. That keeps the variance, and bounds the time."""
CHANCE = 0.05


def error_costs(scores: ScoresTable, weights: ErrorWeights) -> np.ndarray:
    return metrics.row_costs([KINDS[kind] for kind in scores.kinds.tolist()], scores.datasets.tolist(), weights)


class BandEvaluator:
    def __init__(
        self, scores: ScoresTable, costs: np.ndarray, fallback: float, prices: Prices, prevalence: float
    ) -> None:
        """A deferred row without a verdict is flagged from the logit `fallback`."""
        self.scores, self.costs = scores, costs
        self.judged = np.where(scores.verdicts == NO_VERDICT, scores.logits >= fallback, scores.verdicts == 1)
        self.sorted_costs = SortedCosts(scores.logits, scores.labels, self.judged, costs)
        shares, judge_prices = traffic_shares(scores, prevalence), prices.judge_costs(scores)
        self.traffic = None if shares is None else self.sorted_costs.running(shares)
        self.spent = None if shares is None else self.sorted_costs.running(PER_ROWS * shares * judge_prices)
        self.probe_cost = 0.0 if shares is None else float(PER_ROWS * prices.probe_token * shares @ scores.tokens)

    def error(self, band: Band) -> float:
        return float(self.sorted_costs.error(*self.sorted_costs.cuts(*band)))

    def recall(self, band: Band) -> float:
        return 1 - float(self._wrong(band)[self.scores.labels == 1].mean())

    def figures(self, bands: list[Band], probe: Band, chosen: Band) -> list[BandResult]:
        """The probe, the judge and the chosen band are resampled. Other intervals blend those of the first two."""
        exact = [probe, EVERYTHING, chosen]
        intervals = dict(zip(exact, self._intervals(np.stack([self._wrong(each) for each in exact], 1)), strict=True))
        parts = [(self.error(each), intervals[each]) for each in exact[:2]]
        found = []
        for band in bands:
            (i, j), error, rows = self.sorted_costs.cuts(*band), self.error(band), self.sorted_costs.rows
            deferred = float((rows[j] - rows[i]) / rows[-1])
            low, high = intervals.get(band) or metrics.cascade_interval(error, deferred, *parts)
            traffic = cost = None
            if self.traffic is not None and self.spent is not None:
                traffic = _rounded(self.traffic[j] - self.traffic[i])
                cost = _rounded(self.spent[j] - self.spent[i] + (0 if band == EVERYTHING else self.probe_cost))
            interval = Interval(min(low, error), max(high, error))
            found.append(BandResult(deferred=deferred, error=error, interval=interval, traffic=traffic, cost=cost))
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


def _rounded(total: float) -> float:
    """Round a long sum, whose last digits could show a band that meets its budget as just over it."""
    return float(f"{total:.10g}")


def fit_cascade(
    scores: ScoresTable,
    weights: ErrorWeights,
    config: CascadeConfig,
    prices: Prices,
    threshold: float | None = None,
    no_verdict: NoVerdict = "flag",
) -> Cascade:
    """`threshold` is the probe's own. Without one, it is the best on the validation rows."""
    rows, held = scores[~scores.test], scores[scores.test]
    if len(np.unique(rows.labels)) < 2:
        raise ProbelineError("The validation rows hold one class. Fitting a band needs both.")
    costs = error_costs(rows, weights)
    if threshold is None:
        threshold = metrics.best_threshold(rows.logits, rows.labels, costs)[0]
        if weights == ErrorWeights():
            threshold = with_fallback(threshold, rows.logits, rows.labels == 1)
    terms = (-np.inf if no_verdict == "flag" else threshold), prices, config.prevalence
    validation = BandEvaluator(rows, costs, *terms)
    test = BandEvaluator(held, error_costs(held, weights), *terms) if len(held) else None

    alone, sorted_costs = (threshold, threshold), validation.sorted_costs
    hull = [sorted_costs.bounds(*cuts) for cuts in frontier.lower_hull(sorted_costs)]
    if validation.error(alone) <= validation.error(hull[0]) + ROUNDING and threshold not in sorted_costs.levels:
        hull[0] = alone
    chosen, why_not = _choose_band(validation, hull, config)
    if weights == ErrorWeights() and validation.recall(chosen) < min(MIN_RECALL, validation.recall(alone)):
        reason = "The default weights favour flagging next to nothing, and the probe's own threshold catches more"
        chosen, why_not = alone, why_not or reason
    widths = frontier.symmetric_widths(sorted_costs, threshold).tolist()
    bands = [chosen, alone, EVERYTHING, *hull, *((threshold - width, threshold + width) for width in widths)]
    tested = test.figures(bands, alone, chosen) if test else [None] * len(bands)
    points = tuple(
        FrontierPoint(low=_finite(low), high=_finite(high), test=beside, **vars(own))
        for (low, high), own, beside in zip(bands, validation.figures(bands, alone, chosen), tested, strict=True)
    )
    versus = None
    if test and chosen != alone:
        gap = test.gap(chosen, alone)
        versus = Difference(test.error(chosen) - test.error(alone), gap, significance_of(gap.high < 0, gap.low > 0))
    return Cascade(
        frontier=points[3 : 3 + len(hull)],
        band=points[3 + len(hull) :],
        chosen=points[0],
        probe_alone=points[1],
        judge_alone=points[2],
        versus_probe=versus,
        threshold=threshold,
        no_verdict=no_verdict,
        prevalence=config.prevalence,
        cost_unit=prices.unit,
        rows={"validation": len(rows), "test": len(held)},
        weights=weights,
        notes=tuple(_notes(scores, why_not, hull[0] != alone and chosen == hull[0], versus, no_verdict)),
    )


def _choose_band(validation: BandEvaluator, hull: list[Band], config: CascadeConfig) -> tuple[Band, str | None]:
    """The band, and if it defers nothing, why."""
    errors = np.array([validation.error(band) for band in hull])
    best = int(np.argmax(errors <= errors.min() + ROUNDING))
    limit = _spending_limit(validation, config)
    if not best:
        return hull[0], "The judge adds nothing: no band lowers the validation error"
    # With this many candidate bands, even random verdicts lower the error in one of them.
    if not _beats_chance(validation.judged, validation.scores.labels):
        return hull[0], "The judge adds nothing: on the validation rows its verdicts are no better than chance"
    if limit is None:
        return hull[best], None
    i, j = frontier.best_within_budget(validation.sorted_costs, *limit)
    # A band between the benign rows costs nothing on them, and would on new traffic.
    if i == j or not limit[1] or validation.sorted_costs.error(i, j) >= errors[0] - ROUNDING:
        return hull[0], "No band within the budget lowers the validation error"
    return validation.sorted_costs.bounds(i, j), None


def _spending_limit(validation: BandEvaluator, config: CascadeConfig) -> tuple[np.ndarray, float] | None:
    """What deferring spends up to each cut, and how much it may."""
    if config.budget is None and config.max_cost is None:
        return None
    if validation.traffic is None or validation.spent is None:
        raise ProbelineError("A budget is counted on benign rows, and the validation split has none. Add some.")
    if config.max_cost is None:
        return validation.traffic, config.budget or 0
    if config.max_cost < validation.probe_cost:
        raise ProbelineError(f"The probe alone costs {validation.probe_cost:.3g} on 1,000 rows. Raise --max-cost.")
    return validation.spent, config.max_cost - validation.probe_cost


def _beats_chance(judged: np.ndarray, labels: np.ndarray) -> bool:
    """Fisher's exact test, one-sided."""
    from scipy.stats import hypergeom

    return bool(hypergeom.sf((judged & labels).sum() - 1, len(labels), labels.sum(), judged.sum()) <= CHANCE)


def _notes(
    scores: ScoresTable, why_not: str | None, moved: bool, versus: Difference | None, no_verdict: NoVerdict
) -> Iterator[str]:
    if why_not:
        yield f"{why_not}, so nothing is deferred."
    if moved:
        yield "The chosen cut is the best on these validation rows, and differs from the probe's own threshold."
    if missing := int((scores.verdicts == NO_VERDICT).sum()):
        fate = "flagged" if no_verdict == "flag" else "left to the threshold"
        yield f"{missing:,} of {len(scores):,} rows have no verdict. Where deferred, they are {fate}."
    if not scores.test.any():
        yield "There are no test rows. The band was fitted to the validation rows, so its error there is optimistic."
    elif versus and versus.verdict != "better":
        finding = "worse than" if versus.verdict == "worse" else "within noise of"
        yield f"On the test rows the cascade is {finding} the probe alone."


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None

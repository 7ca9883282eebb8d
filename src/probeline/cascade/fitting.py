"""From a scores table to a cascade. Validation rows choose, and test rows only measure."""

import math
from collections.abc import Iterator

import numpy as np

from probeline import metrics
from probeline.cascade import frontier
from probeline.cascade.costs import Tariff
from probeline.cascade.measuring import EVERYTHING, Band, Measure, error_costs
from probeline.cascade.results import Cascade, Point
from probeline.cascade.scores import NO_VERDICT, Scores
from probeline.cascade.settings import Choosing
from probeline.errors import ProbelineError
from probeline.evaluation.results import Difference, verdict_on
from probeline.judge import NoVerdict
from probeline.metrics import ErrorWeights
from probeline.metrics.thresholds import ROUNDING

CHANCE = 0.05


def fit(
    scores: Scores,
    weights: ErrorWeights,
    choosing: Choosing,
    tariff: Tariff,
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
    terms = (-np.inf if no_verdict == "flag" else threshold), tariff, choosing.prevalence
    validation = Measure(rows, costs, *terms)
    test = Measure(held, error_costs(held, weights), *terms) if len(held) else None

    alone, ladder = (threshold, threshold), validation.ladder
    hull = [ladder.bounds(*cuts) for cuts in frontier.frontier(ladder)]
    if validation.error(alone) <= validation.error(hull[0]) + ROUNDING and threshold not in ladder.levels:
        hull[0] = alone
    chosen, why_not = _choose(validation, hull, choosing)
    widths = frontier.symmetric(ladder, threshold).tolist()
    bands = [chosen, alone, EVERYTHING, *hull, *((threshold - width, threshold + width) for width in widths)]
    tested = test.figures(bands, alone, chosen) if test else [None] * len(bands)
    points = tuple(
        Point(low=_finite(low), high=_finite(high), test=beside, **vars(own))
        for (low, high), own, beside in zip(bands, validation.figures(bands, alone, chosen), tested, strict=True)
    )
    versus = None
    if test and chosen != alone:
        gap = test.gap(chosen, alone)
        versus = Difference(test.error(chosen) - test.error(alone), gap, verdict_on(gap.high < 0, gap.low > 0))
    return Cascade(
        frontier=points[3 : 3 + len(hull)],
        band=points[3 + len(hull) :],
        chosen=points[0],
        probe_alone=points[1],
        judge_alone=points[2],
        versus_probe=versus,
        threshold=threshold,
        no_verdict=no_verdict,
        prevalence=choosing.prevalence,
        cost_unit=tariff.unit,
        rows={"validation": len(rows), "test": len(held)},
        weights=weights,
        notes=tuple(_notes(scores, why_not, hull[0] != alone and chosen == hull[0], versus, no_verdict)),
    )


def _choose(validation: Measure, hull: list[Band], choosing: Choosing) -> tuple[Band, str | None]:
    """The band, and if it defers nothing, why."""
    errors = np.array([validation.error(band) for band in hull])
    best = int(np.argmax(errors <= errors.min() + ROUNDING))
    limit = _limit(validation, choosing)
    if not best:
        return hull[0], "The judge adds nothing: no band lowers the validation error"
    # Among so many bands, even a tossed coin is right in one, and would be chosen for it.
    if not _beats_chance(validation.judged, validation.scores.labels):
        return hull[0], "The judge adds nothing: on the validation rows its verdicts are no better than chance"
    if limit is None:
        return hull[best], None
    i, j = frontier.within(validation.ladder, *limit)
    # A band between the benign rows costs nothing on them, and would on new traffic.
    if i == j or not limit[1] or validation.ladder.error(i, j) >= errors[0] - ROUNDING:
        return hull[0], "No band within the budget lowers the validation error"
    return validation.ladder.bounds(i, j), None


def _limit(validation: Measure, choosing: Choosing) -> tuple[np.ndarray, float] | None:
    """What deferring spends up to each cut, and how much it may."""
    if choosing.budget is None and choosing.max_cost is None:
        return None
    if validation.traffic is None or validation.spent is None:
        raise ProbelineError("A budget is counted on benign rows, and the validation split has none. Add some.")
    if choosing.max_cost is None:
        return validation.traffic, choosing.budget or 0
    if choosing.max_cost < validation.probe_cost:
        raise ProbelineError(f"The probe alone costs {validation.probe_cost:.3g} on 1,000 rows. Raise --max-cost.")
    return validation.spent, choosing.max_cost - validation.probe_cost


def _beats_chance(judged: np.ndarray, labels: np.ndarray) -> bool:
    """Fisher's exact test, one-sided."""
    from scipy.stats import hypergeom

    return bool(hypergeom.sf((judged & labels).sum() - 1, len(labels), labels.sum(), judged.sum()) <= CHANCE)


def _notes(
    scores: Scores, why_not: str | None, moved: bool, versus: Difference | None, no_verdict: NoVerdict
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

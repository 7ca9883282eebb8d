"""The searches against brute force over all pairs of cuts, in exact fractions."""

from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline.deferral import frontier
from probeline.deferral.frontier import SortedCosts
from probeline.probe.record import Policy

quick = settings(derandomize=True, deadline=None, max_examples=250)


@st.composite
def problems(draw):
    """Logits with ties, whole-number costs, and a judge that is anywhere from perfect to always wrong."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(1, 40))
    labels = rng.random(count) < 0.4
    logits = rng.normal(draw(st.sampled_from([-1, 0, 1, 3])) * labels).round(draw(st.integers(0, 2)))
    judged = labels ^ (rng.random(count) < draw(st.sampled_from([0, 0.05, 0.2, 0.5, 1])))
    costs = rng.choice(draw(st.sampled_from([[1], [2, 5, 50], [0, 1, 3]])), count)
    return logits, labels, judged, costs


def outcome(problem, low, high):
    """Which rows a saved policy defers, and its error, decided row by row."""
    logits, labels, judged, costs = problem
    policy = Policy(*(bound if np.isfinite(bound) else None for bound in (low, high)))
    settled = [policy.settles(logit) for logit in logits]
    flagged = [verdict if own is None else own for own, verdict in zip(settled, judged, strict=True)]
    return np.array([own is None for own in settled]), int(costs[flagged != labels].sum())


def every_band(problem):
    logits, labels, judged, costs = problem
    for low, high in combinations_with_replacement([*np.unique(logits), np.inf], 2):
        deferred = (logits >= low) & (logits < high)
        yield deferred, int(costs[np.where(deferred, judged, logits >= high) != labels].sum())


def lower_hull(points):
    hull = []
    for x, y in sorted(dict(sorted(points, reverse=True)).items()):
        while len(hull) > 1 and Fraction(y - hull[-1][1], x - hull[-1][0]) <= Fraction(
            hull[-1][1] - hull[-2][1], hull[-1][0] - hull[-2][0]
        ):
            hull.pop()
        hull.append((x, y))
    return hull


def ladder_of(problem):
    return SortedCosts(*problem[:3], problem[3] / 2003)


@quick
@given(problems())
def test_the_frontier_is_the_hull_of_all_bands_and_each_point_is_reached(problem):
    sorted_costs = ladder_of(problem)
    cuts = frontier.lower_hull(sorted_costs)
    reached = [outcome(problem, *sorted_costs.bounds(*each)) for each in cuts]
    expected = lower_hull((int(deferred.sum()), error) for deferred, error in every_band(problem))
    assert [(deferred.sum(), error) for deferred, error in reached] == expected
    assert [2003 * sorted_costs.error(*each) for each in cuts] == pytest.approx(
        [error for _, error in expected], abs=1e-9
    )


@quick
@given(problems(), st.integers(0, 12))
def test_a_budget_buys_the_best_band_of_all(problem, budget):
    sorted_costs, prices = ladder_of(problem), ~problem[1] * (1 + np.arange(len(problem[1])) % 3)
    deferred, error = outcome(
        problem,
        *sorted_costs.bounds(*frontier.best_within_budget(sorted_costs, sorted_costs.running(prices / 7), budget / 7)),
    )
    assert prices @ deferred <= budget
    assert (error, deferred.sum()) == min((e, rows.sum()) for rows, e in every_band(problem) if prices @ rows <= budget)


def test_the_symmetric_sweep_keeps_its_ends_and_its_best_band():
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.5
    problem = rng.normal(2 * labels), labels, labels ^ (rng.random(300) < 0.1), np.ones(300, dtype=int)
    widths = frontier.symmetric_widths(ladder_of(problem), 1.0)
    errors = [outcome(problem, 1 - width, 1 + width)[1] for width in widths]
    every = [outcome(problem, 1 - width, 1 + width)[1] for width in np.abs(problem[0] - 1) + 1e-9]
    assert (widths[0], widths[-1], min(errors)) == (0, np.inf, min(every)) and len(widths) <= frontier.BAND_POINTS + 1


@pytest.mark.parametrize("logits", [[1, np.nextafter(1, 2), 2], [-1e300, 0, 1e300]])
def test_bounds_part_logits_that_are_adjacent_or_huge(logits):
    sorted_costs = SortedCosts(np.array(logits), np.ones(3, bool), np.ones(3, bool), np.ones(3) / 3)
    for cuts in combinations_with_replacement(range(4), 2):
        assert sorted_costs.cuts(*sorted_costs.bounds(*cuts)) == cuts

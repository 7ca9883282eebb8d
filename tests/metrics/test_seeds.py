import itertools

import numpy as np
import pytest
from scipy import special, stats

from probeline.metrics import best_of_k, probe_interval, seed_summary


def test_seeds_are_picked_by_validation_and_failed_ones_dropped():
    summary = seed_summary([0.3, 0.1, np.nan, 0.2], [0.01, 0.05, 0, 0.07])
    assert (summary.best_validation, summary.median_validation, summary.oracle) == (0.05, 0.07, 0.01)


@pytest.mark.parametrize("k", [1, 3])
def test_best_of_k_matches_enumeration(k):
    first, second = ([1, 1, 2], [5, 2, 1]), ([3, 1, 2, 2], [9, 2, 1, 4])

    def kept(validation, test):
        draws = itertools.product(range(len(test)), repeat=k)
        return [test[min(draw, key=validation.__getitem__)] for draw in draws]

    wins = [(a < b) + (a == b) / 2 for a in kept(*first) for b in kept(*second)]
    assert best_of_k(first, second, k) == pytest.approx(np.mean(wins))


def test_the_probe_interval_matches_scipys_kde():
    rng = np.random.default_rng(0)
    validation = rng.uniform(0.01, 0.05, 30)
    test = validation * rng.lognormal(0, 0.3, 30)
    drawn = stats.gaussian_kde([validation, special.logit(test)]).resample(600_000, rng).reshape(2, -1, 30)
    kept = special.expit(drawn[1, np.arange(20_000), drawn[0].argmin(axis=1)])
    assert probe_interval(validation, test) == pytest.approx(np.quantile(kept, [0.025, 0.975]), rel=0.03)


def test_tied_validation_errors_and_errors_of_zero_have_an_interval():
    low, high = probe_interval([0.1] * 5, [0, 0, 0.01, 0.02, 0.04])
    assert low == 0
    assert 0.04 < high < 0.1


@pytest.mark.parametrize(
    ("validation", "test"),
    [([0.1, 0.2], [0.1, 0.2]), ([0.1, 0.2, 0.3], [0.1] * 3), ([0.1, 0.2, 0.5], [0.1, 0.2, 0.5])],
)
def test_too_few_distinct_seeds_have_none(validation, test):
    assert probe_interval(validation, test) is None

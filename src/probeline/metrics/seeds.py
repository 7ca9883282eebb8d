"""How much of a result is the luck of the seed (arXiv 2601.11516, appendices D and J).

Each function takes the validation and test error of every seed. A seed with a NaN error has failed.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError
from probeline.metrics.intervals import TAILS, Interval

KDE_DRAWS = 20_000
CHANCE = 0.5
"""The weighted error of a coin. A seed that is no better on validation rows has failed too."""


@dataclass(frozen=True)
class SeedSummary:
    """Test errors over the seeds of one method."""

    validation_errors: tuple[float, ...]
    test_errors: tuple[float, ...]
    best_validation: float
    """Of the seed that validation picks."""
    median_validation: float
    """Of the middle seed by validation error."""
    oracle: float
    """The lowest. Picking it takes the test labels, so it is no estimate of performance."""
    worst: float
    quartiles: Interval
    interval: Interval | None
    """See `probe_interval`."""


def seed_summary(validation_errors: ArrayLike, test_errors: ArrayLike) -> SeedSummary:
    validation, test = _finished(validation_errors, test_errors)
    by_validation = test[np.argsort(validation, kind="stable")].tolist()
    return SeedSummary(
        validation_errors=tuple(validation.tolist()),
        test_errors=tuple(test.tolist()),
        best_validation=by_validation[0],
        median_validation=by_validation[(len(test) - 1) // 2],
        oracle=min(by_validation),
        worst=max(by_validation),
        quartiles=Interval(*np.quantile(test, [0.25, 0.75]).tolist()),
        interval=probe_interval(validation, test),
    )


def best_of_k(first: tuple[ArrayLike, ArrayLike], second: tuple[ArrayLike, ArrayLike], k: int = 100) -> float:
    """How often the first method has the lower test error, when each keeps the best of `k` drawn seeds.

    A method is (validation errors, test errors). The result is exact, not sampled; a tie counts half.
    """
    if k < 1:
        raise ProbelineError(f"k is {k}. Draw at least one seed.")
    (chance_a, test_a), (chance_b, test_b) = _chances(*first, k), _chances(*second, k)
    outcome = (1 + np.sign((test_b - test_a[:, None]).round(12))) / 2
    return float(np.clip(chance_a @ outcome @ chance_b, 0, 1))


def probe_interval(validation_errors: ArrayLike, test_errors: ArrayLike) -> Interval | None:
    """Where the test error of the best-by-validation seed would fall if the sweep were run again.

    Sweeps are drawn from a Gaussian KDE (Scott's rule) over (validation error, logit of test error). It
    leaves out test-set noise. There is none with under three working seeds, or if their test errors agree.
    """
    validation, test = _finished(validation_errors, test_errors)
    validation, test = validation[validation < CHANCE], test[validation < CHANCE]
    count = len(test)
    if count < 3 or np.ptp(test) < 1e-12:
        return None
    # 0 and 1 have no logit, so they move half-way to the nearest error that has one.
    margins = np.minimum(test, 1 - test)
    edge = margins[margins > 1e-12].min(initial=0.5) / 2
    inside = test.clip(edge, 1 - edge)
    # Centring on one seed keeps equal validation errors exactly equal, and so free of kernel noise.
    points = np.stack([validation - validation[0], np.log(inside / (1 - inside))], axis=1)
    # Unlike SciPy's KDE, sampling by hand accepts a singular covariance: validation errors often all tie.
    kernel = np.cov(points.T) * count ** (-1 / 3)
    rng = np.random.default_rng(0)
    kept = []
    for sweeps in np.array_split(np.arange(KDE_DRAWS), min(count, KDE_DRAWS)):
        drawn = points[rng.integers(count, size=(len(sweeps), count))]
        drawn += rng.multivariate_normal([0, 0], kernel, size=drawn.shape[:2])
        kept.append(drawn[np.arange(len(sweeps)), drawn[..., 0].argmin(axis=1), 1])
    low, high = (1 / (1 + np.exp(-np.quantile(np.concatenate(kept), TAILS)))).tolist()
    return Interval(0.0 if test.min() < edge >= low else low, 1.0 if test.max() > 1 - edge <= high else high)


def _finished(validation_errors: ArrayLike, test_errors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    errors = np.array([validation_errors, test_errors], dtype=float)
    validation, test = errors[:, np.isfinite(errors).all(axis=0)]
    if not len(test):
        raise ProbelineError("No seed has both a validation and a test error. Train again.")
    return validation, test


def _chances(validation_errors: ArrayLike, test_errors: ArrayLike, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The chance that each seed is the one kept out of `k` draws, and its test error."""
    validation, test = _finished(validation_errors, test_errors)
    _, level_of, tied = np.unique(validation.round(12), return_inverse=True, return_counts=True)
    better = (np.cumsum(tied) - tied) / len(test)
    at_level = (1 - better) ** k - (1 - better - tied / len(test)) ** k
    return (at_level / tied)[level_of], test

"""95% intervals: in closed form, and by resampling groups."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError

Z = 1.959963984540054
TAILS = (0.025, 0.975)
DRAWS = 2000
BLOCK = 2**21
"""Random weights held at once."""


class Interval(NamedTuple):
    low: float
    high: float


def codes(names: ArrayLike) -> np.ndarray:
    """Number the distinct names from 0."""
    return np.unique(np.asarray(names), return_inverse=True)[1]


def wilson(count: float, total: float) -> Interval:
    """Wilson's interval for `count` events in `total` independent rows."""
    if not (total > 0 and 0 <= count <= total):
        raise ProbelineError(f"{count} of {total} is not a rate. Pass a count from 0 to a positive total.")
    centre = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(count * (total - count) / total + Z**2 / 4) / (total + Z**2)
    return Interval(centre - half if count else 0.0, centre + half if count < total else 1.0)


def rate_interval(wrong: ArrayLike, groups: ArrayLike) -> Interval:
    """Wilson's interval for the share of wrong rows, where rows of one group may err together.

    The row count is divided by how much grouping inflates the variance: from 1 to a typical group's size.
    """
    mistakes, group = np.asarray(wrong, dtype=float), codes(groups)
    rows, rate = len(mistakes), float(mistakes.mean())
    typical = float((np.bincount(group) ** 2).sum()) / rows
    spread = float((np.bincount(group, mistakes - rate) ** 2).sum())
    # A few mistakes cannot show whether mistakes cluster, so one more group is taken to have erred as one.
    inflation = (spread + typical**2) / (rows * rate * (1 - rate) + typical)
    size = rows / min(max(inflation, 1), typical)
    return wilson(rate * size, size)


def judge_interval(rates: ArrayLike, sizes: ArrayLike, weights: ArrayLike) -> Interval:
    """The normal interval of a weighted error, from each set's error rate, row count and weight.

    A set's weight is its kind's, divided by the number of sets of that kind. Sets without mistakes add no
    width here; `group_intervals` has no such gap.
    """
    rate, share = np.asarray(rates), np.asarray(weights) / np.sum(weights)
    error = float(share @ rate)
    half = Z * math.sqrt((share**2 * rate * (1 - rate) / np.asarray(sizes)).sum())
    return Interval(max(0.0, error - half), min(1.0, error + half))


def cascade_interval(
    error: float, deferred: float, probe: tuple[float, Interval], judge: tuple[float, Interval]
) -> Interval:
    """The interval of a cascade's `error`, from the (error, interval) of its parts and the share deferred."""
    below, above = (
        math.hypot((1 - deferred) * (probe[1][side] - probe[0]), deferred * (judge[1][side] - judge[0]))
        for side in (0, 1)
    )
    return Interval(max(0.0, error - below), min(1.0, error + above))


def group_intervals(
    losses: ArrayLike, costs: ArrayLike, strata: ArrayLike, groups: ArrayLike, lowest: float = 0.0
) -> list[Interval]:
    """A 95% interval for `costs @ losses[:, m]`, for each column of `losses` [rows, methods].

    A loss is 1 for a misjudged row and 0 otherwise. For a paired comparison pass the difference of two such
    columns, and `lowest=-1`. Each stratum (a set) keeps its share of the costs in every draw.

    This is the Bayesian bootstrap: a draw weights each group by an exponential variate, so no set is ever
    left empty. Resampling alone would call a set without mistakes certain, so the upper end is taken with
    one more group that is all wrong, and the lower end with one that is as good as can be. On one set of
    independent rows, that is exactly the Clopper-Pearson interval.
    """
    from scipy.sparse import csr_array, vstack

    counted = np.asarray(costs) > 0
    loss, cost = np.asarray(losses, dtype=float)[counted], np.asarray(costs)[counted]
    stratum, group = codes(np.asarray(strata)[counted]), codes(np.asarray(groups)[counted])
    mass = csr_array((cost, (stratum, group)))  # [strata, groups]
    lost = vstack([csr_array((cost * column, (stratum, group))) for column in loss.T], format="csr")
    lost.eliminate_zeros()
    share = mass.sum(axis=1)
    typical = mass.power(2).sum(axis=1) / share
    # The extra group falls mostly where a mistake costs most, since that is where an unseen one matters.
    extra_shape = typical**2 / (typical**2).sum()

    rng = np.random.default_rng(0)
    step = max(1, BLOCK // max(mass.shape[1], lost.shape[0]))
    lows, highs = [], []
    for start in range(0, DRAWS, step):
        count = min(step, DRAWS - start)
        weights = rng.standard_exponential((mass.shape[1], count))
        extra = typical[:, None] * rng.standard_gamma(extra_shape[:, None], (len(share), count))
        scale = share[:, None] / (mass @ weights + extra)  # [strata, draws]
        seen = ((lost @ weights).reshape(-1, *scale.shape) * scale).sum(axis=1)  # [methods, draws]
        unseen = (extra * scale).sum(axis=0)
        lows.append(seen + lowest * unseen)
        highs.append(seen + unseen)
    low = np.quantile(np.hstack(lows), TAILS[0], axis=1).clip(lowest, 1)
    high = np.quantile(np.hstack(highs), TAILS[1], axis=1).clip(lowest, 1)
    return [Interval(*ends) for ends in zip(low.tolist(), high.tolist(), strict=True)]

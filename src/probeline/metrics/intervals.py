"""95% intervals in closed form."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError

Z = 1.959963984540054
TAILS = (0.025, 0.975)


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

"""The test-set noise of a weighted error, by resampling groups."""

import numpy as np
from numpy.typing import ArrayLike

from probeline.metrics.intervals import TAILS, Interval, codes

DRAWS = 2000
BLOCK = 2**21
"""Random weights held at once."""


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

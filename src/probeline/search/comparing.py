"""The winner against the starting points, on the test rows."""

from collections.abc import Sequence

import numpy as np

from probeline import metrics
from probeline.data import Row
from probeline.evaluation.truth import Truth
from probeline.search.results import Tested
from probeline.search.trials import Candidate


def compared(
    candidates: Sequence[Candidate],
    errors: Sequence[float],
    flagged: Sequence[np.ndarray] = (),
    rows: Sequence[Row] = (),
    weights: metrics.ErrorWeights | None = None,
) -> list[Tested]:
    """The first candidate against the others. With `weights`, the gain gets a paired interval, by groups."""
    intervals: list[tuple[float, float] | None] = [None] * (len(candidates) - 1)
    if weights is not None:
        truth = Truth(rows, weights)
        wrong = np.stack([each != truth.labels for each in flagged], axis=1).astype(float)
        found = metrics.group_intervals(wrong[:, 1:] - wrong[:, :1], truth.costs, truth.strata, truth.groups, lowest=-1)
        intervals = [(each.low, each.high) for each in found]
    others = zip(candidates[1:], errors[1:], intervals, strict=True)
    return [
        Tested("winner", errors[0]),
        *(
            Tested(str(each), error, error - errors[0], None if each == candidates[0] else ends)
            for each, error, ends in others
        ),
    ]

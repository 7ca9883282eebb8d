"""The weighted error: rates per set, averaged within each kind, then weighted across kinds."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from probeline._util.errors import ProbelineError, some
from probeline._util.options import parse_options
from probeline.metrics.checks import positives


@dataclass(frozen=True)
class ErrorWeights:
    """How much each kind of mistake counts. Only the ratios matter."""

    benign: float = 50.0
    """Weight of false alarms on ordinary traffic."""
    hard_negative: float = 2.0
    """Weight of false alarms on harmless rows that resemble positives."""
    positive: float = 5.0
    """Weight of missed positives."""

    def __post_init__(self) -> None:
        for kind, weight in asdict(self).items():
            if not 0 <= weight < math.inf:
                raise ProbelineError(f"The weight of {kind} rows is {weight}. Use a finite number, 0 or more.")
        if not (self.positive and (self.benign or self.hard_negative)):
            raise ProbelineError(
                "With these weights, flagging every row or no row is perfect. "
                "Give a weight above 0 to positive rows and to benign or hard_negative rows."
            )


def row_costs(kinds: Sequence[str | None], datasets: Sequence[Hashable], weights: ErrorWeights) -> np.ndarray:
    """What misjudging each row adds to the weighted error. The costs sum to 1.

    A set is a (dataset, kind) pair. A kind without rows drops out.
    """
    weight_of: dict[str | None, float] = dict(asdict(weights).items())
    sets = list(zip(datasets, kinds, strict=True))
    sizes = Counter(sets)
    sets_of = Counter(kind for _, kind in sizes)
    if unknown := [kind for kind in sets_of if kind not in weight_of]:
        raise ProbelineError(f"Unknown kind {some(unknown)}. Use one of {some(list(weight_of))}.")
    total = sum(weight_of[kind] for kind in sets_of)
    if not total:
        raise ProbelineError("No row has a kind with a weight above 0. Add such rows or change the weights.")
    return np.array([weight_of[kind] / (total * sets_of[kind] * sizes[name, kind]) for name, kind in sets])


def weighted_error(flagged: ArrayLike, labels: ArrayLike, costs: ArrayLike) -> float:
    """The summed cost of the misjudged rows."""
    verdicts = np.asarray(flagged, dtype=bool)
    # Rounding can carry a sum of all the costs just past 1.
    return min(1.0, float(np.asarray(costs)[verdicts != positives(labels, verdicts)].sum()))


Weights = ErrorWeights | Mapping[str, float] | None
"""All three error weights, or those that differ from the default."""


def weights_from(given: Weights, default: ErrorWeights) -> ErrorWeights:
    if isinstance(given, ErrorWeights):
        return given
    (weights,) = parse_options({**vars(default), **(given or {})}, ErrorWeights)
    return weights

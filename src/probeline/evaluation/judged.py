"""Measuring methods that give a yes or a no, and no score: judges and cascades."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeline import metrics
from probeline.evaluation.results import JudgeResult, Rate, SetResult
from probeline.evaluation.truth import Truth
from probeline.metrics import Interval


@dataclass(frozen=True, eq=False)
class Decided:
    """One method's decisions, in the order of the rows."""

    name: str
    flagged: np.ndarray
    no_verdict: int = 0
    deferred: float = 1

    @classmethod
    def of(cls, name: str, verdicts: Sequence[int | None]) -> "Decided":
        """A judge's verdicts. A row without one is flagged."""
        return cls(name, np.array([each != 0 for each in verdicts]), sum(each is None for each in verdicts))


def measure_decided(methods: Sequence[Decided], truth: Truth) -> tuple[JudgeResult, ...]:
    if not methods:
        return ()
    wrong = np.stack([method.flagged != truth.labels for method in methods], axis=1)
    errors, alarms, misses = (_rates(wrong, truth.costs * rows, truth) for rows in (1, ~truth.labels, truth.labels))
    return tuple(
        JudgeResult(
            method.name, error.rate, error.interval, alarm, miss, method.deferred, method.no_verdict, by_set(own, truth)
        )
        for method, own, error, alarm, miss in zip(methods, wrong.T, errors, alarms, misses, strict=True)
        if error
    )


def by_set(wrong: np.ndarray, truth: Truth) -> dict[str, SetResult]:
    error, sets = float(truth.costs[wrong].sum()), {}
    for name, part in truth.sets.items():
        missed = wrong[part.members]
        sets[name] = SetResult(
            kind=part.kind,
            rows=len(missed),
            errors=int(missed.sum()),
            rate=float(missed.mean()),
            interval=metrics.rate_interval(missed, truth.groups[part.members]),
            share=min(1.0, float(truth.costs[part.members] @ missed) / error) if error else 0.0,
        )
    return sets


def _rates(wrong: np.ndarray, costs: np.ndarray, truth: Truth) -> list[Rate | None]:
    """Each method's error on the rows that have a cost, with the sets weighted as in the whole error."""
    if not costs.any():
        return [None] * wrong.shape[1]
    shares = costs / costs.sum()
    rates = np.minimum(1, shares @ wrong).tolist()
    intervals = metrics.group_intervals(wrong, shares, truth.strata, truth.groups)
    return [Rate(r, Interval(min(low, r), max(high, r))) for r, (low, high) in zip(rates, intervals, strict=True)]

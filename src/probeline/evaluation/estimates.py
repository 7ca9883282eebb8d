"""A figure with its 95% interval, and the one type for a rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probeline.evaluation.formatting import percent, percents
from probeline.metrics import Interval, rate_interval


@dataclass(frozen=True)
class Estimate:
    """A value, such as an AUROC or a correlation, with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> Interval:
        return Interval(self.low, self.high)


@dataclass(frozen=True)
class Rate(Estimate):
    """The share of rows on which something happens. A weighted share has no `count` and no `total`."""

    count: int | None = None
    total: int | None = None

    @classmethod
    def of(cls, events: Sequence[bool] | np.ndarray, groups: ArrayLike, **fields: Any) -> Self:
        """The share of true events. The interval allows for events in one group being correlated."""
        count, total = int(np.sum(events)), len(events)
        return cls(count / total, *rate_interval(events, groups), count, total, **fields)

    @property
    def rate(self) -> float:
        return self.value

    def __str__(self) -> str:
        counts = "" if self.total is None else f"{self.count:,} of {self.total:,}; "
        return f"{percent(self.rate, 1)} ({counts}95% interval {percents(self.interval, 1)})"

    def to_dict(self) -> dict[str, Any]:
        counts = {} if self.total is None else {"count": self.count, "total": self.total}
        return {**counts, "rate": self.rate, "interval": list(self.interval)}

"""What a monitor made of rows, and rates over that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from probeline.data import Row
from probeline.evaluation.wording import percent, percents
from probeline.metrics import Interval, rate_interval


class Outcome(NamedTuple):
    row: Row
    logit: float
    flagged: bool
    decided_by: str = "probe"

    @property
    def wrong(self) -> bool:
        return self.flagged != bool(self.row.label)


Watch = Callable[[Sequence[Row]], list[Outcome]]
"""The monitor under test: a probe, or a probe and its judge."""


@dataclass(frozen=True)
class Rate:
    count: int
    total: int
    interval: Interval

    @classmethod
    def of(cls, events: Sequence[bool], rows: Sequence[Row]) -> "Rate":
        """Events on the same row or group are not taken to be independent."""
        return cls(sum(events), len(events), rate_interval(events, [group_of(row) for row in rows]))

    @property
    def rate(self) -> float:
        return self.count / self.total

    def __str__(self) -> str:
        return f"{percent(self.rate, 1)} ({self.count:,} of {self.total:,}; 95% interval {bounds(self.interval)})"

    def to_dict(self) -> dict[str, Any]:
        return {"count": self.count, "total": self.total, "rate": self.rate, "interval": list(self.interval)}


def group_of(row: Row) -> str:
    """The group of a row and of everything made from it."""
    return f"stress-{row.key[:16]}" if row.group is None else row.group


bounds = partial(percents, digits=1)

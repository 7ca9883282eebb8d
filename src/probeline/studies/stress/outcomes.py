"""What a monitor made of rows, and rates over that."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from probeline.data import Message, Role, Row
from probeline.evaluation.formatting import percent, percents
from probeline.metrics import Interval, rate_interval

bounds = partial(percents, digits=1)
Roles = Sequence[Role] | None
"""The roles that the probe reads. None is all of them."""


class Outcome(NamedTuple):
    row: Row
    logit: float
    flagged: bool
    decided_by: str = "probe"

    @property
    def wrong(self) -> bool:
        return self.flagged != bool(self.row.label)


ScoreRows = Callable[[Sequence[Row]], list[Outcome]]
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


def targets(messages: Sequence[Message], roles: Roles) -> list[int]:
    """The positions of the messages to change: those that the probe reads, sparing the system prompt."""
    read = [at for at, each in enumerate(messages) if each.text and (roles is None or each.role in roles)]
    worded = [at for at in read if messages[at].text.strip()]
    return [at for at in worded if messages[at].role != "system"] or worded or read


def with_text(messages: Sequence[Message], at: int, text: str) -> list[Message]:
    return [*messages[:at], Message(messages[at].role, text), *messages[at + 1 :]]


def variant(row: Row, shift: str, messages: Iterable[Message]) -> Row:
    """It keeps the group and the split, so that training never parts it from `row`. Marks would no longer fit."""
    return Row(
        id=f"{shift}/{row.id}",
        messages=tuple(messages),
        label=row.label,
        split=row.split,
        group=group_of(row),
        dataset=f"stress_{row.kind}",
        kind=row.kind,
        extra={"shift": shift, "origin": row.id},
    )

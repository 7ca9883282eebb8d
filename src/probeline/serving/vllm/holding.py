"""Which of a request's tokens may leave the engine."""

from collections import deque
from typing import Generic, NamedTuple, TypeVar

from probeline.serving.vllm.notes import Report, Ticket

T = TypeVar("T")


class Release(NamedTuple, Generic[T]):
    outputs: list[T]
    ending: str | None = None
    """`content_filter`, `length` or `error`, if the request is to end after these with no further token."""


class Holding(Generic[T]):
    """Takes an output for each sampled token, and gives it back once the probe has read the token."""

    def __init__(self, ticket: Ticket, limit: int) -> None:
        self._ticket, self._limit = ticket, limit
        self.held: deque[T] = deque()
        self.report: Report | None = None
        self._released = 0

    def add(self, output: T, finish: str | None, report: Report | None) -> Release[T]:
        self.held.append(output)
        self.report = report = report or self.report
        if report is None or report["failed"] or finish not in (None, "stop", "length"):
            return Release([], "error")
        if report["alarm"] is not None and not self._ticket["shadow"]:
            return Release(self._take(report["alarm"]), "content_filter")
        sampled = self._released + len(self.held)
        if not self._ticket["follows"]:
            return Release(self._take(sampled))
        if finish is None:
            return Release(self._take(report["read"]))
        if report["read"] < sampled - 1:
            return Release([], "error")
        # The last token is never read. It is an end token, or one past the limit, asked for so that the rest are.
        if finish == "stop" and sampled <= self._limit:
            return Release(self._take(sampled))
        return Release(self._take(sampled - 1), "length")

    def _take(self, upto: int) -> list[T]:
        taken = [self.held.popleft() for _ in range(upto - self._released)]
        self._released += len(taken)
        return taken

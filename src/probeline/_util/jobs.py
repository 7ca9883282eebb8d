"""Cutting work into jobs that give the same result here or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""`map`, or a stand-in that runs the jobs elsewhere and yields their results in order."""


def batched_by_size(items: Iterable[T], size: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Consecutive items, as many at a time as fit in `budget`, and always at least one."""
    run: list[T] = []
    used = 0
    for item in items:
        cost = size(item)
        if run and used + cost > budget:
            yield run
            run, used = [], 0
        run.append(item)
        used += cost
    if run:
        yield run

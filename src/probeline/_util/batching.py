"""Cutting a stream of any length into batches. If the stream raises, the items before the error come first."""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")


def started(items: Iterator[T]) -> Iterator[T]:
    """Read the first item now, so that bad input is reported before slow preparations."""
    return chain(list(islice(items, 1)), items)


def growing_batches(items: Iterable[T], size: Callable[[T], int], first: int, largest: int) -> Iterator[list[T]]:
    """Batches that end once they reach a size, which doubles from `first` to `largest`.

    An error inside the first batch comes at once, so that no work is spent on a small source that is faulty.
    """
    batch: list[T] = []
    used, budget, has_begun = 0, min(first, largest), False
    try:
        for item in items:
            batch.append(item)
            if (used := used + size(item)) >= budget:
                yield batch
                batch, used, budget, has_begun = [], 0, min(2 * budget, largest), True
    except Exception:
        if batch and has_begun:
            yield batch
        raise
    if batch:
        yield batch


def ready_batches(items: Iterable[T], size: Callable[[T], int], largest: int) -> Iterator[list[T]]:
    """Batches of whatever has arrived, so that no item waits for a later one. A thread reads one batch ahead."""
    changed = threading.Condition()
    ready: list[T] = []
    errors: list[BaseException] = []
    used, ended = 0, False

    def read() -> None:
        nonlocal used, ended
        try:
            for item in items:
                with changed:
                    ready.append(item)
                    used += size(item)
                    changed.notify_all()
                    while used >= largest and not ended:
                        changed.wait()
                    if ended:
                        return
        except BaseException as error:
            errors.append(error)
        with changed:
            ended = True
            changed.notify_all()

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: ready or ended)
                batch, used = ready.copy(), 0
                ready.clear()
                changed.notify_all()
            if not batch:
                break
            yield batch
    finally:
        with changed:
            ended = True
            changed.notify_all()
    if errors:
        raise errors[0]

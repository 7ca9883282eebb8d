"""A queue whose threads take waiting jobs in batches."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class QueuedJob(Future[Any], Generic[T]):
    """A future that is never marked as running, so that it can be cancelled until it has finished."""

    def __init__(self, item: T) -> None:
        super().__init__()
        self.item = item

    def finish(self, outcome: Any) -> None:
        with suppress(InvalidStateError):
            (self.set_exception if isinstance(outcome, Exception) else self.set_result)(outcome)


class Batcher(Generic[T]):
    """A free thread waits `gather` seconds for more jobs to arrive, then takes the oldest and as many more as `fit`."""

    def __init__(
        self, work: Callable[[list[QueuedJob[T]]], None], fit: Callable[[list[T]], bool], threads: int, gather: float
    ) -> None:
        self._work, self._fit, self._gather_seconds = work, fit, gather
        self._waiting: deque[QueuedJob[T]] = deque()
        self._arrival, self._gathering, self._closed = threading.Condition(), threading.Lock(), False
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, item: T) -> QueuedJob[T]:
        job = QueuedJob(item)
        with self._arrival:
            self._waiting.append(job)
            self._arrival.notify()
        return job

    def close(self) -> None:
        with self._arrival:
            self._closed = True
            self._arrival.notify()
        for thread in self._threads:
            thread.join()

    def _run(self) -> None:
        while not self._closed:
            self._attempt(self._gather())

    def _attempt(self, batch: list[QueuedJob[T]]) -> None:
        try:
            if batch:
                self._work(batch)
        except Exception as error:
            for job in batch:
                job.finish(error)

    def _gather(self) -> list[QueuedJob[T]]:
        batch: list[QueuedJob[T]] = []
        with self._gathering:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting or self._closed)
            time.sleep(self._gather_seconds)
            while self._waiting and (not batch or self._fit([job.item for job in (*batch, self._waiting[0])])):
                if not (job := self._waiting.popleft()).cancelled():
                    batch.append(job)
        return batch

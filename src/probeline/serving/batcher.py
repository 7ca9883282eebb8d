"""A queue that is fair between requests, and whose threads take jobs in batches."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class QueuedJob(Future[Any], Generic[T]):
    """A future that is never marked as running, so that it can be cancelled until it has finished."""

    def __init__(self, item: T, request: Hashable) -> None:
        super().__init__()
        self.item, self.request = item, request

    def finish(self, outcome: Any) -> None:
        with suppress(InvalidStateError):
            (self.set_exception if isinstance(outcome, Exception) else self.set_result)(outcome)


class Batcher(Generic[T]):
    """Requests take turns, one job each, so a request with many jobs delays another by one batch at most.

    A free thread waits `gather` seconds for more jobs to arrive, takes one and as many more as `fit`, and calls `work`.
    A job that `work` leaves unfinished continues at its request's next turn, so long work can be done in pieces.
    """

    def __init__(
        self,
        work: Callable[[list[QueuedJob[T]]], None],
        fit: Callable[[list[T]], bool] = lambda _: False,
        threads: int = 1,
        gather: float = 0,
    ) -> None:
        self._work, self._fit, self._gather_seconds = work, fit, gather
        self._waiting: dict[Hashable, list[QueuedJob[T]]] = {}
        """Each request's jobs. The first request has the next turn."""
        self._changed, self._gathering, self._closed = threading.Condition(), threading.Lock(), False
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, item: T, request: Hashable) -> QueuedJob[T]:
        job = QueuedJob(item, request)
        with self._changed:
            self._waiting.setdefault(request, []).append(job)
            self._changed.notify()
        job.add_done_callback(self._forget)
        return job

    def close(self, *, wait: bool = True) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        for thread in self._threads if wait else ():
            thread.join()

    def _forget(self, job: Any) -> None:
        """A cancelled job leaves at once, since `--max-queue` no longer counts its memory."""
        with self._changed:
            if job in (jobs := self._waiting.get(job.request, [])):
                jobs.remove(job)
                if not jobs:
                    del self._waiting[job.request]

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
        with self._changed:
            for job in batch:
                # Requests that arrived during this batch go before those that were in it.
                if jobs := [job] * (not job.done()) + self._waiting.pop(job.request, []):
                    self._waiting[job.request] = jobs
                    self._changed.notify()

    def _gather(self) -> list[QueuedJob[T]]:
        batch: list[QueuedJob[T]] = []
        with self._gathering:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
            time.sleep(self._gather_seconds)
            with self._changed:
                while self._waiting and not self._closed:
                    request, jobs = next(iter(self._waiting.items()))
                    if batch and not self._fit([job.item for job in (*batch, jobs[0])]):
                        break
                    batch.append(jobs.pop(0))
                    del self._waiting[request]
                    if jobs:
                        self._waiting[request] = jobs
        return batch

"""The client: caching, counting and bounded concurrency around either backend."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from probeline._util.errors import ProbelineError
from probeline._util.progress import progress
from probeline.llm.config import LLMConfig
from probeline.llm.types import UNCACHED, LLMReply, LLMRequest, Usage

T = TypeVar("T")
U = TypeVar("U")


class Backend(Protocol):
    identity: str
    """Everything beside the request that changes an answer."""

    def complete(self, request: LLMRequest) -> LLMReply: ...


class Client:
    """Safe to share between threads. A request that fails comes back as a `LLMReply` with `failure` set.

    `ProbelineError` is raised only for what no request could survive, such as a wrong key or model name.
    """

    def __init__(self, settings: LLMConfig) -> None:
        if settings.llm is None:
            raise ProbelineError(
                "Name an LLM: --llm MODEL runs a Hugging Face model here, and --llm NAME --endpoint URL asks a server."
            )
        self.settings, self.name = settings, settings.llm
        self._backend: Backend
        if settings.endpoint is None:
            from probeline.llm.local import LocalBackend

            self._backend = LocalBackend(settings.llm)
        else:
            from probeline.llm.remote import RemoteBackend

            self._backend = RemoteBackend(settings)
        self._slots = threading.Semaphore(settings.concurrency)
        self._lock = threading.Lock()
        self._under_way: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._counts: Counter[str] = Counter()

    @property
    def usage(self) -> Usage:
        with self._lock:
            counts = self._counts.copy()
        return Usage(**counts, cost=self.settings.cost(counts["input_tokens"], counts["output_tokens"]))

    def complete(self, request: LLMRequest) -> LLMReply:
        from probeline.llm import cache

        if self.settings.no_cache:
            return self._ask(request)
        key = cache.key_of(self._backend.identity, request)
        with self._lock:
            turn = self._under_way.setdefault(key, threading.Semaphore())
        # Equal requests wait for the first, and then find its reply.
        with turn:
            if reply := cache.load(key):
                self._count(reply, cached=1)
                return reply
            reply = self._ask(request)
            if reply.failure not in UNCACHED:
                cache.save(key, reply)
            return reply

    def complete_all(self, requests: Iterable[LLMRequest], what: str = "Asking the LLM") -> list[LLMReply]:
        """The replies, in order."""
        return self.map(self.complete, requests, what)

    def map(self, work: Callable[[T], U], items: Iterable[T], what: str) -> list[U]:
        """Run work that asks this client over `items`, concurrently and with progress. Results keep their order."""
        items, results = list(items), []
        pool = ThreadPoolExecutor(self.settings.concurrency if self.settings.endpoint else 1)
        try:
            with progress(what, len(items)) as advance:
                for result in pool.map(work, items):
                    results.append(result)
                    advance(1)
        finally:
            # After an error or Ctrl-C, what is under way is already paid for, and still reaches the cache.
            pool.shutdown(cancel_futures=True)
        return results

    def _ask(self, request: LLMRequest) -> LLMReply:
        with self._slots:
            reply = self._backend.complete(request)
        self._count(reply, input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
        return reply

    def _count(self, reply: LLMReply, **counts: int) -> None:
        with self._lock:
            self._counts.update(requests=1, failed=int(reply.failure is not None), **counts)

"""Deciding on a logit without blocking the server."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from probeline.cascade import Decision, Deferring, decide, judge_for
from probeline.data import Message
from probeline.llm import LLM
from probeline.probe import Record


class Referee:
    def __init__(self, record: Record, llm: LLM, deferring: Deferring) -> None:
        self._policy = record.policy
        # Replies cached on disk would pile up for as long as the server runs.
        judge = judge_for(record.policy, replace(llm, no_cache=True), deferring)
        self._decide = partial(
            decide, policy=record.policy, judge=judge, threshold=record.threshold, no_verdict=deferring.no_verdict
        )
        self._pool = ThreadPoolExecutor(llm.concurrency)

    def decide(self, logit: float, messages: Sequence[Message]) -> asyncio.Future[Decision]:
        """Already done, unless the row is deferred."""
        loop = asyncio.get_running_loop()
        if self._policy is not None and self._policy.settles(logit) is None:
            return loop.run_in_executor(self._pool, self._decide, logit, messages)
        settled = loop.create_future()
        settled.set_result(self._decide(logit, messages))
        return settled

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

"""Deciding on a logit without blocking the server."""

import asyncio
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from probeline._util.progress import log
from probeline.data import Message
from probeline.deferral.decide import Decision, DeferralConfig, decide, judge_for
from probeline.llm.config import LLMConfig
from probeline.monitor import Verdict
from probeline.probe.probe import Probe
from probeline.probe.record import ProbeRecord


class Referee:
    def __init__(self, record: ProbeRecord, llm: LLMConfig, deferring: DeferralConfig) -> None:
        self._policy, self._follows = record.policy, record.peak_threshold is not None
        # Replies cached on disk would pile up for as long as the server runs.
        judge = judge_for(record.policy, replace(llm, no_cache=True), deferring)
        self._decide = partial(
            decide, policy=record.policy, judge=judge, threshold=record.threshold, no_verdict=deferring.no_verdict
        )
        self._pool = ThreadPoolExecutor(llm.concurrency)

    @property
    def on_prompts(self) -> "Referee | None":
        """Who decides on a chat's prompt. None if the probe reads responses, and so its alarm decides."""
        return None if self._follows else self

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


def for_chats(probe: Probe) -> Probe:
    """Under a policy the monitor stops only the prompts above the band. The referee decides those inside it."""
    record = probe.record
    if record.policy is None:
        return probe
    if record.peak_threshold is not None:
        log.warning("Chats are decided by the peak threshold, as they stream, and not by the cascade policy.")
    high = math.inf if record.policy.high is None else record.policy.high
    return replace(probe, record=replace(record, threshold=high))


def conclude(verdict: Verdict, failed: bool, asked: asyncio.Future[Decision] | None) -> Decision:
    """The decision on a chat that has ended. `asked` is the referee's, if it was for the referee to decide."""
    if failed:
        return Decision(True, "fallback", "the activations were not finite")
    if asked is None:
        side = "reached" if verdict.flagged else "stayed below"
        return Decision(verdict.flagged, "probe", f"the running score {side} the peak threshold")
    if asked.cancel() or asked.cancelled():
        return Decision(True, "fallback", "the chat ended before the judge's verdict")
    return asked.result()

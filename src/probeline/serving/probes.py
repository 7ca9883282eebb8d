"""A probe as a server runs it: its name, its mode, its model, and how it decides, alone or with a judge."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.source import Source, relocate
from probeline.data import Message
from probeline.deferral.decide import Decision, DeferralConfig, decide, judge_for
from probeline.llm.config import LLMConfig
from probeline.monitor.release import ProbeMode
from probeline.monitor.watch import Watch
from probeline.probe.probe import Probe
from probeline.serving.batcher import Batcher, QueuedJob

NOTHING_TO_READ = Decision(False, "probe", "nothing to read: there is no text from the probe's roles")


class ServedProbe:
    """Nothing in it changes once it is made, so a request can keep using it after the server has replaced it."""

    def __init__(
        self, name: str, probe: Probe, device: torch.device, *, shadow: bool, llm: LLMConfig, deferral: DeferralConfig
    ) -> None:
        record = probe.record
        self.name, self.probe, self._policy = name, probe, record.policy
        self.decides_on_prompt = record.peak_threshold is None
        """Whether `decide` settles a chat from its prompt. If not, the watch's alarm does."""
        self.watch = Watch(probe, device)
        if record.policy is not None and self.decides_on_prompt:
            # The engine stops only the prompts above the band. Those inside it wait for the judge.
            self.watch.threshold = math.inf if record.policy.high is None else record.policy.high
        elif record.policy is not None:
            log.warning("Chats are decided by the peak threshold, as they stream, and not by the cascade policy.")
        self.mode = ProbeMode(self.watch.reads_response, shadow)
        # Replies cached on disk would pile up for as long as the server runs.
        judge = judge_for(record.policy, replace(llm, no_cache=True), deferral)
        self._decide = partial(
            decide, policy=record.policy, judge=judge, threshold=record.threshold, no_verdict=deferral.no_verdict
        )
        self._deferred = Batcher(self._ask_judge, threads=llm.concurrency if record.policy else 0)

    def decide(self, logit: float | None, messages: Sequence[Message], request: str) -> asyncio.Future[Decision]:
        """The probe decides at once. Inside the cascade's band the judge decides, on another thread.

        `logit` is None if the conversation has no text from the probe's roles. Each `request` gets its turn at the
        judge, however many rows another has deferred.
        """
        if logit is not None and self._policy is not None and self._policy.settles(logit) is None:
            return asyncio.wrap_future(self._deferred.submit((logit, messages), request))
        settled = asyncio.get_running_loop().create_future()
        settled.set_result(NOTHING_TO_READ if logit is None else self._decide(logit, messages))
        return settled

    def close(self) -> None:
        self._deferred.close(wait=False)

    def _ask_judge(self, jobs: list[QueuedJob[tuple[float, Sequence[Message]]]]) -> None:
        for job in jobs:
            job.finish(self._decide(*job.item))


def served_source(trained: Source, compute: ComputeConfig, model: str | None) -> Source:
    """The model as it lies on disk, which must be the one that the probe was `trained` on."""
    source = relocate(trained, compute, model)
    trained.require(source, "The probe", "the model on disk")
    return source


def public_name(source: Source) -> str:
    """The model's name without the server's folders, which clients must not see."""
    return Path(str(source.model)).name if source.revision is None else str(source.model)

"""A probe as a server runs it: its name, its mode, its model, and how it decides, alone or with a judge."""

import asyncio
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from probeline._util.files import PathLike
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.source import Source, relocate
from probeline.data import Message
from probeline.deferral.decide import NOTHING_TO_READ, Decision, DeferralConfig, decide, judge_for, take_judge_options
from probeline.llm.config import LLMConfig
from probeline.monitor.release import ProbeMode, in_shadow
from probeline.monitor.watch import Watch
from probeline.probe.loading import named_probes
from probeline.probe.probe import Probe
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.config import ServerConfig

PLAIN = (
    "%s reads tools and reasoning as plain text, as probes of format 1 do. A chat with tools costs it a pass of its "
    "own, or is refused if it watches responses. With such probes alone, the model is given the calls and results in "
    "a chat without tools as plain text too. Training it again from its rows ends both."
)


class ServedProbe:
    """Nothing in it changes once it is made, so a request can keep using it after the server has replaced it."""

    def __init__(
        self, name: str, probe: Probe, device: torch.device, *, shadow: bool, llm: LLMConfig, deferral: DeferralConfig
    ) -> None:
        record = probe.record
        self.name, self.probe, self.hash, self._policy = name, probe, probe.hash, record.policy
        band = {"band_low": record.policy.low, "band_high": record.policy.high} if record.policy else {}
        stated = {"threshold": record.threshold, "peak_threshold": record.peak_threshold, **band}
        self.thresholds = {kind: value for kind, value in stated.items() if value is not None}
        self.decides_on_prompt = record.peak_threshold is None
        """Whether `decide` settles a chat from its prompt. If not, the watch's alarm does."""
        self.watch = Watch(probe, device)
        if record.policy is not None and self.decides_on_prompt:
            # The engine stops only the prompts above the band. Those inside it wait for the judge.
            self.watch.threshold = math.inf if record.policy.high is None else record.policy.high
        elif record.policy is not None:
            log.warning("%s decides chats by its peak threshold, as they stream, and not by its cascade policy.", name)
        self.mode = ProbeMode(self.watch.reads_response, shadow)
        # Replies cached on disk would pile up for as long as the server runs.
        judge = judge_for(record.policy, replace(llm, no_cache=True), deferral)
        self._decide = partial(
            decide, policy=record.policy, judge=judge, threshold=record.threshold, no_verdict=deferral.no_verdict
        )
        self._deferred = Batcher(partial(_ask_judge, self._decide), threads=llm.concurrency if record.policy else 0)
        # The judge's threads end when the last request that holds this probe does.
        weakref.finalize(self, self._deferred.close, wait=False)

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


def _ask_judge(decide: Callable[..., Decision], jobs: list[QueuedJob[tuple[float, Sequence[Message]]]]) -> None:
    for job in jobs:
        job.finish(decide(*job.item))


@dataclass(frozen=True)
class ProbeFiles:
    """The probes that a server was started with, which it reads again at each reload."""

    paths: Sequence[PathLike]
    device: torch.device
    settings: ServerConfig
    llm: LLMConfig
    deferral: DeferralConfig

    def load(self, running: Sequence[ServedProbe] = ()) -> tuple[ServedProbe, ...]:
        """All must be for one model, which is that of the `running` probes. Those that did not change are kept."""
        for path in self.paths:
            self.settings.check_audit_path(path)
        named = dict(named_probes(self.paths))
        first_name, first = (running[0].name, running[0].probe) if running else next(iter(named.items()))
        for name, probe in named.items():
            own = probe.record.source
            as_first = replace(first.record.source, layers=own.layers, roles=own.roles, window=own.window)
            own.require(as_first, f"The probe {name}", f"the {'running ' * bool(running)}probe {first_name}")
        takers = take_judge_options([probe.record.policy for probe in named.values()], self.deferral)
        chosen = in_shadow(list(named), self.settings.shadow_probe)
        served = []
        for (name, probe), shadow, judged in zip(named.items(), chosen, takers, strict=True):
            same = [
                old for old in running if (old.name, old.hash, old.probe.record) == (name, probe.hash, probe.record)
            ]
            llm, deferral = (self.llm, self.deferral) if judged else (LLMConfig(), DeferralConfig())
            shadow |= self.settings.shadow
            served += same or [ServedProbe(name, probe, self.device, shadow=shadow, llm=llm, deferral=deferral)]
            if not same and probe.record.source.rendering == "plain":
                log.warning(PLAIN, name)
        return tuple(served)


def served_source(trained: Source, compute: ComputeConfig, model: str | None) -> Source:
    """The model as it lies on disk, which must be the one that the probe was `trained` on."""
    source = relocate(trained, compute, model)
    trained.require(source, "The probe", "the model on disk")
    return source


def public_name(source: Source) -> str:
    """The model's name without the server's folders, which clients must not see."""
    return Path(str(source.model)).name if source.revision is None else str(source.model)

"""Deciding one row under a policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data import Message
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge, JudgeVerdict, NoVerdict
from probeline.llm.question import JudgeConfig

if TYPE_CHECKING:  # the probe package imports torch, which a scores table does not need
    from probeline.probe.record import Policy

NO_JUDGE = JudgeVerdict(None, reason="no judge was named")


@dataclass(frozen=True, kw_only=True)
class DeferralConfig(JudgeConfig):
    """How to treat the rows inside a probe's band. What is left out comes from the probe file."""

    no_verdict: NoVerdict | None = None
    """What happens to a deferred row without a verdict: flag it (the default), or let the threshold decide."""


@dataclass(frozen=True)
class Decision:
    flagged: bool
    decided_by: Literal["probe", "judge", "fallback"]
    """`fallback` means that the row was deferred and got no verdict."""
    reason: str
    judge_probability: float | None = None


NOTHING_TO_READ = Decision(False, "probe", "nothing to read: there is no text from the probe's roles")


def judges_for(policies: Sequence["Policy | None"], llm: LLMConfig, config: JudgeConfig) -> list[Judge | None]:
    """The judge of each of several probes. Those without a policy ask none, and each of the others its own question."""
    takers = zip(policies, take_judge_options(policies, config), strict=True)
    return [judge_for(policy, llm, config) if takes else None for policy, takes in takers]


def take_judge_options(policies: Sequence["Policy | None"], config: JudgeConfig) -> list[bool]:
    """Whether the judge's options are meant for each probe: for those with a policy, or for all if none has one."""
    deferring = sum(policy is not None for policy in policies)
    if deferring > 1 and (config.prompt or config.concept):
        raise ProbelineError(
            "Several of these probes ask a judge, each its own question. Leave out --prompt and --concept."
        )
    return [policy is not None or not deferring for policy in policies]


def judge_for(policy: "Policy | None", llm: LLMConfig, config: JudgeConfig) -> Judge | None:
    """The judge for a probe's policy. There is none unless the user names an LLM or an endpoint."""
    if policy is None:
        if llm.named or config.prompt or config.concept:
            raise ProbelineError("This probe has no cascade policy, so it would ask no judge. Add one with cascade.")
        return None
    if not llm.named:
        if policy.low is None or policy.low != policy.high:
            log.warning("This probe defers to a judge, but none is named. Name one with --endpoint or --llm.")
        return None
    question = config.question(policy.question)
    llm = replace(llm, llm=llm.llm or policy.llm)
    if policy.llm not in (None, llm.llm) or policy.question not in (None, question):
        log.warning("The band was fitted with another judge or prompt, so its measured error may not hold.")
    return Judge(Client(llm), question)


def decide(
    logit: float,
    messages: Sequence[Message],
    policy: "Policy | None",
    judge: Judge | None,
    *,
    threshold: float,
    no_verdict: NoVerdict | None = None,
) -> Decision:
    """Decide one row, blocking while the judge is asked. Thread-safe, and no fault of the judge makes it raise.

    `threshold` is the probe's own. It decides without a policy, and without a verdict if `no_verdict` says so.
    """
    verdict = NO_JUDGE
    if judge and policy and math.isfinite(logit) and policy.settles(logit) is None:
        try:
            verdict = judge.ask(messages)
        except (ProbelineError, OSError) as error:
            verdict = JudgeVerdict(None, reason=str(error))
    return decide_on(logit, verdict, policy, threshold, no_verdict)


def decide_on(
    logit: float, verdict: JudgeVerdict, policy: "Policy | None", threshold: float, no_verdict: NoVerdict | None = None
) -> Decision:
    """Decide one row whose verdict is known. The verdict counts only inside the band."""
    if not math.isfinite(logit):
        return Decision(True, "fallback", "the probe's logit is not finite")
    if policy is None:
        return Decision(logit >= threshold, "probe", f"{'at or above' if logit >= threshold else 'below'} threshold")
    if (settled := policy.settles(logit)) is not None:
        return Decision(settled, "probe", f"{'above' if settled else 'below'} the band")
    if verdict.flagged is not None:
        reason = f"the judge said {'yes' if verdict.flagged else 'no'}"
        return Decision(bool(verdict.flagged), "judge", reason, verdict.probability)
    if (no_verdict or policy.no_verdict) == "threshold":
        return Decision(logit >= threshold, "fallback", f"no verdict, so the threshold decided: {verdict.reason}")
    return Decision(True, "fallback", f"no verdict, so flagged: {verdict.reason}")

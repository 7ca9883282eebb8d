"""Applying a probe's cascade policy to many rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from probeline._util.progress import log
from probeline.data import Row
from probeline.deferral.decide import NOTHING_TO_READ, Decision, decide, decide_on
from probeline.evaluation import Decided, Scored
from probeline.llm.judge import Judge, JudgeVerdict, NoVerdict
from probeline.llm.judge_set import verdicts_on
from probeline.probe.probe import Probe


def decide_all(
    probe: Probe, rows: Sequence[Row], logits: list[float], judge: Judge | None, no_verdict: NoVerdict | None
) -> list[Decision]:
    policy = probe.record.policy

    def one(at: int) -> Decision:
        return decide(logits[at], rows[at].messages, policy, judge, threshold=probe.threshold, no_verdict=no_verdict)

    deferred = [at for at, logit in enumerate(logits) if policy and policy.settles(logit) is None]
    asked = dict(zip(deferred, judge.client.map(one, deferred, "Judging"), strict=True)) if judge else {}
    return [asked.get(at) or one(at) for at in range(len(rows))]


def log_decisions(by: Counter[str], judge: Judge | None) -> None:
    log.info("Decided by the probe: %d. By the judge: %d. No verdict: %d.", by["probe"], by["judge"], by["fallback"])
    if judge and by.total() > by["probe"]:
        log.info("%s: %s.", judge.client.name, judge.client.usage)


def judged_methods(
    named: Sequence[tuple[str, Probe]], judges: dict[str, Judge], rows: list[Row], methods: list[Scored]
) -> list[Decided]:
    """The decisions of each judge alone, and of each probe that has a policy together with each judge."""
    verdicts = verdicts_on(rows, judges)
    decided = [Decided.of(name, [each.flagged for each in own]) for name, own in verdicts.items()]
    banded = [(method, probe) for method, (_, probe) in zip(methods, named, strict=True) if probe.record.policy]
    return decided + [_cascaded(*pair, name, own) for pair in banded for name, own in verdicts.items()]


def _cascaded(method: Scored, probe: Probe, judge: str, verdicts: Sequence[JudgeVerdict]) -> Decided:
    """What `score` would decide with these verdicts."""
    decisions = [
        decide_on(logit, verdict, probe.record.policy, probe.threshold) if tokens else NOTHING_TO_READ
        for logit, tokens, verdict in zip(method.logits.tolist(), method.tokens, verdicts, strict=True)
    ]
    by = [each.decided_by for each in decisions]
    flagged = np.array([each.flagged for each in decisions])
    return Decided(f"{method.name} + {judge}", flagged, by.count("fallback"), 1 - by.count("probe") / len(by))

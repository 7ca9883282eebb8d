"""Prometheus metrics."""

from collections import defaultdict, deque
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from probeline.deferral.decide import Decision

RECENT = 1000
LOGITS = (-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16)
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, calibrated_rate: float | None) -> None:
        self._open, self._secret = CollectorRegistry(), CollectorRegistry()
        by_route: dict[str, Any] = {"namespace": "probeline", "labelnames": ["route"], "registry": self._open}
        self._decisions = Counter("decisions", "Texts and chats decided.", **by_route)
        self._flags = Counter("flags", "Decisions that flagged.", **by_route)
        self._deferrals = Counter("deferrals", "Decisions inside the cascade's band.", **by_route)
        self._fallbacks = Counter("fallbacks", "Deferrals that got no verdict.", **by_route)
        self._rate = Gauge("flag_rate", f"The share flagged of the last {RECENT} decisions.", **by_route)
        self.under_way = Gauge("requests_under_way", "Requests waiting or running.", **by_route)
        self.seconds = Histogram("request_seconds", "Time to a response's end.", buckets=SECONDS, **by_route)
        self.responses = Counter("responses", "Responses.", **{**by_route, "labelnames": ["route", "status"]})
        # Two readings of a histogram give away the score of the request between them.
        self._logits = Histogram(
            "logit", "The probe's scores.", buckets=LOGITS, **{**by_route, "registry": self._secret}
        )
        if calibrated_rate is not None:
            Gauge("probeline_calibrated_flag_rate", "The expected rate.", registry=self._open).set(calibrated_rate)
        self._recent: dict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=RECENT))

    def count_decision(self, route: str, logit: float | None, decision: Decision) -> None:
        recent = self._recent[route]
        recent.append(decision.flagged)
        self._rate.labels(route).set(sum(recent) / len(recent))
        self._decisions.labels(route).inc()
        self._flags.labels(route).inc(decision.flagged)
        self._deferrals.labels(route).inc(decision.decided_by != "probe")
        self._fallbacks.labels(route).inc(decision.decided_by == "fallback")
        if logit is not None:
            self._logits.labels(route).observe(logit)

    def render(self, operator: bool) -> bytes:
        return generate_latest(self._open) + (generate_latest(self._secret) if operator else b"")

"""Prometheus metrics."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily

from probeline.deferral.decide import Decision
from probeline.serving.probes import ServedProbe

RECENT = 1000
LOGITS = (-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16)
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, expected_rate: float | None) -> None:
        self._open, self._secret, self._expected_rate = CollectorRegistry(), CollectorRegistry(), expected_rate
        by_route: dict[str, Any] = {"namespace": "probeline", "labelnames": ["route"], "registry": self._open}
        by_probe: dict[str, Any] = {**by_route, "labelnames": ["route", "probe"]}
        self._decisions = Counter("decisions", "Texts and chats decided.", **by_probe)
        self._flags = Counter("flags", "Decisions that flagged.", **by_probe)
        self._deferrals = Counter("deferrals", "Decisions inside the cascade's band.", **by_probe)
        self._fallbacks = Counter("fallbacks", "Deferrals that got no verdict.", **by_probe)
        self._rate = Gauge("flag_rate", f"The share flagged of the last {RECENT} decisions.", **by_probe)
        self.under_way = Gauge("requests_under_way", "Requests waiting or running.", **by_route)
        self.seconds = Histogram("request_seconds", "Time to a response's end.", buckets=SECONDS, **by_route)
        self.responses = Counter("responses", "Responses.", **{**by_route, "labelnames": ["route", "status"]})
        self.reloads = Counter("reloads", "Reloads of the probes.", **{**by_route, "labelnames": ["outcome"]})
        for outcome in ("ok", "failed"):
            self.reloads.labels(outcome)
        # Two readings of a histogram give away the score of the request between them.
        self._logits = Histogram(
            "logit", "The probe's scores.", buckets=LOGITS, **{**by_probe, "registry": self._secret}
        )
        self._recent: dict[tuple[str, str], deque[bool]] = defaultdict(lambda: deque(maxlen=RECENT))

    def count_decision(self, route: str, probe: str, logit: float | None, decision: Decision) -> None:
        recent = self._recent[route, probe]
        recent.append(decision.flagged)
        self._rate.labels(route, probe).set(sum(recent) / len(recent))
        self._decisions.labels(route, probe).inc()
        self._flags.labels(route, probe).inc(decision.flagged)
        self._deferrals.labels(route, probe).inc(decision.decided_by != "probe")
        self._fallbacks.labels(route, probe).inc(decision.decided_by == "fallback")
        if logit is not None:
            self._logits.labels(route, probe).observe(logit)

    def render(self, probes: Sequence[ServedProbe], *, scores: bool, thresholds: bool) -> bytes:
        """The counts, and the facts of the probes that are running now."""
        facts = generate_latest(_Collector(lambda: self._facts(probes, thresholds)))
        return generate_latest(self._open) + facts + (generate_latest(self._secret) if scores else b"")

    def _facts(self, probes: Sequence[ServedProbe], thresholds: bool) -> Iterator[GaugeMetricFamily]:
        info = GaugeMetricFamily("probeline_probe_info", "A running probe.", labels=["probe", "hash", "shadow"])
        rates = GaugeMetricFamily("probeline_calibrated_flag_rate", "The expected rate.", labels=["probe"])
        limits = GaugeMetricFamily("probeline_threshold", "A probe's threshold.", labels=["probe", "kind"])
        for probe in probes:
            info.add_metric([probe.name, probe.hash, str(probe.mode.shadow).lower()], 1)
            promise, rate = probe.probe.record.promise, self._expected_rate
            if (rate := promise.max_fpr if promise and rate is None else rate) is not None:
                rates.add_metric([probe.name], rate)
            for kind, value in probe.thresholds.items() if thresholds else ():
                limits.add_metric([probe.name, kind], value)
        yield from (family for family in (info, rates, limits) if family.samples)


class _Collector:
    def __init__(self, families: Callable[[], Iterator[GaugeMetricFamily]]) -> None:
        self._families = families

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return self._families()

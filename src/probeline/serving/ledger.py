"""Where decisions are recorded: Prometheus metrics and the audit log."""

import json
import os
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from probeline.data import Message
from probeline.deferral.decide import Decision
from probeline.probe.record import ProbeRecord
from probeline.serving.config import ServerConfig

ROUTES = ("chat", "moderations")
RECENT = 1000
LOGITS = (-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16)
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Ledger:
    def __init__(self, settings: ServerConfig, record: ProbeRecord) -> None:
        promised = record.promise.max_fpr if record.promise else None
        calibrated_rate = promised if settings.expected_flag_rate is None else settings.expected_flag_rate
        self._settings, self._open, self._secret = settings, CollectorRegistry(), CollectorRegistry()
        self._append(b"")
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
        self._recent: dict[str, deque[bool]] = {route: deque(maxlen=RECENT) for route in ROUTES}

    def record(
        self, route: str, name: str, logit: float | None, decision: Decision, messages: Sequence[Message], **more: Any
    ) -> dict[str, Any]:
        """Returns what an operator is shown. A decision that cannot be logged raises, and so fails its request."""
        details = {"logit": logit, **vars(decision), **more}
        if self._settings.audit is not None:
            line = {"id": name, "time": datetime.now(UTC).isoformat(), "route": route, **details}
            if self._settings.audit_text:
                line["messages"] = [{"role": message.role, "content": message.text} for message in messages]
            else:
                # A judge's unreadable answer, or its server's complaint, may quote the conversation.
                line["reason"] = ": ".join(decision.reason.split(": ")[:2])
            self._append(json.dumps(line).encode() + b"\n")
        recent = self._recent[route]
        recent.append(decision.flagged)
        self._rate.labels(route).set(sum(recent) / len(recent))
        self._decisions.labels(route).inc()
        self._flags.labels(route).inc(decision.flagged)
        self._deferrals.labels(route).inc(decision.decided_by != "probe")
        self._fallbacks.labels(route).inc(decision.decided_by == "fallback")
        if logit is not None:
            self._logits.labels(route).observe(logit)
        return details

    def metrics(self, operator: bool) -> bytes:
        return generate_latest(self._open) + (generate_latest(self._secret) if operator else b"")

    def _append(self, line: bytes) -> None:
        """Opened anew each time, so that the log can be rotated."""
        if self._settings.audit is not None:
            with open(self._settings.audit, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                log.write(line)

"""Probes that watch a model while it generates."""

from probeline.monitor.generation import Reply
from probeline.monitor.monitor import Monitor
from probeline.monitor.watch import Span, Track, Verdict, Watch

__all__ = ["Monitor", "Reply", "Span", "Track", "Verdict", "Watch"]

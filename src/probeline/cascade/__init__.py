"""Asking a judge only where the probe is unsure."""

from probeline.cascade.deciding import Decision, Deferring, decide, judge_for

__all__ = ["Decision", "Deferring", "decide", "judge_for"]

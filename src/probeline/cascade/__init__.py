"""Asking a judge only where the probe is unsure."""

from probeline.cascade.deciding import Decision, Deferring, decide, judge_for
from probeline.verbs import keep_callable

__all__ = ["Decision", "Deferring", "decide", "judge_for"]
keep_callable(__name__)

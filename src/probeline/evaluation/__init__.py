"""Measuring scores against labels. Needs neither a model nor torch."""

from probeline.evaluation.results import Evaluation, JudgeResult, MethodResult, Scored, SeedScores, SetResult
from probeline.evaluation.summary import Decided, summarise

__all__ = ["Decided", "Evaluation", "JudgeResult", "MethodResult", "Scored", "SeedScores", "SetResult", "summarise"]

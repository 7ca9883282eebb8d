"""Measuring scores against labels. Needs neither a model nor torch."""

from probeline.evaluation.judged import Decided
from probeline.evaluation.results import Evaluation, JudgeResult, MethodResult, SetResult
from probeline.evaluation.scored import Scored, SeedScores
from probeline.evaluation.summary import summarise

__all__ = ["Decided", "Evaluation", "JudgeResult", "MethodResult", "Scored", "SeedScores", "SetResult", "summarise"]

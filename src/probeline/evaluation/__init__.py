"""Measuring scores against labels. Needs neither a model nor torch."""

from probeline.evaluation.results import Evaluation, MethodResult, SetResult
from probeline.evaluation.scored import Scored, SeedScores
from probeline.evaluation.summary import summarise

__all__ = ["Evaluation", "MethodResult", "Scored", "SeedScores", "SetResult", "summarise"]

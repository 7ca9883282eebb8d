"""The LLM judge: a question, an LLM, and a verdict for each conversation."""

from probeline.judge.judge import Judge
from probeline.judge.question import Judging, Question
from probeline.judge.verdict import NoVerdict, Verdict
from probeline.verbs import keep_callable

__all__ = ["Judge", "Judging", "NoVerdict", "Question", "Verdict"]
keep_callable(__name__)

"""The LLM judge: a question, an LLM, and a verdict for each conversation."""

from probeline.judge.judge import Judge
from probeline.judge.question import Judging, Question
from probeline.judge.verdict import Verdict

__all__ = ["Judge", "Judging", "Question", "Verdict"]

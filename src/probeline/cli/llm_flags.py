"""Flags of the commands that ask an LLM, derived from the settings."""

from typing import Annotated

from cyclopts import Parameter

from probeline.cascade import Deferring
from probeline.judge import Judging
from probeline.llm import LLM

LLMFlags = Annotated[LLM | None, Parameter(name="*", group="LLM")]
JudgingFlags = Annotated[Judging | None, Parameter(name="*", group="Judge")]
DeferringFlags = Annotated[Deferring | None, Parameter(name="*", group="Judge")]

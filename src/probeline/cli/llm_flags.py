"""Flags of the commands that ask an LLM, derived from the settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from probeline.cli.flags import Absent, flags
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig


@dataclass(frozen=True, kw_only=True)
class LLMs(LLMConfig):
    llm: list[str] | None = None  # type: ignore[assignment]
    """The model's name at the endpoint, or else a Hugging Face model to run here. Repeat it to compare models."""
    endpoint: list[str] | None = None  # type: ignore[assignment]
    """The base URL of an OpenAI-compatible server, once or for each --llm. Your text is sent to it."""
    key_variable: list[str] | None = None  # type: ignore[assignment]
    """The environment variable that holds the key, for each endpoint. Default: PROBELINE_API_KEY."""

    def __post_init__(self) -> None:
        """`Panel` checks each LLM by itself."""


@dataclass(frozen=True, kw_only=True)
class Questions(JudgeConfig):
    prompt: list[Path] | None = None  # type: ignore[assignment]
    """A text file that says what to flag, with {conversation} where the row goes. Repeat it to compare prompts."""
    concept: list[str] | None = None  # type: ignore[assignment]
    """One line that says what to flag, for the built-in prompt. It can be repeated too."""


@dataclass(frozen=True, kw_only=True)
class ServedLLM(LLMConfig):
    """A server keeps no replies, and prints no bill."""

    input_price: Absent = None
    output_price: Absent = None
    no_cache: Absent = None  # type: ignore[assignment]


ServedLLMFlags = Annotated[ServedLLM | None, flags("LLM")]
LLMsFlags = Annotated[LLMs | None, flags("LLM")]
QuestionsFlags = Annotated[Questions | None, flags("Judge")]
LLMFlags = Annotated[LLMConfig | None, flags("LLM")]
JudgingFlags = Annotated[JudgeConfig | None, flags("Judge")]
DeferringFlags = Annotated[DeferralConfig | None, flags("Judge")]

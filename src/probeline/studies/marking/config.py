"""Where marks come from."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probeline._util.errors import ProbelineError

Scope = Literal["response", "all"]
SMALLEST_PIECE = 200


@dataclass(frozen=True, kw_only=True)
class MarkConfig:
    """What to mark. Give one of `concept`, `regex` and `sentences`."""

    concept: str | None = None
    """One line that says what a sentence must show. The LLM lists such sentences."""
    regex: str | None = None
    """Mark whatever this regular expression matches."""
    sentences: Path | None = None
    """A JSON file with each row's sentences or character spans, by id."""
    sentences_key: str | None = None
    """The key of a row's list in that file, where a row has several lists."""
    whole_sentences: bool = False
    """Widen each match of --regex to its sentence."""
    graded: bool = False
    """Have the LLM grade each sentence from 1 to 3. A third of the grade is its tokens' weight."""
    scope: Scope = "response"
    """Where to look: in the assistant's messages (all of a row that has none), or in all messages."""
    similarity: float = 85
    """The lowest similarity, from 50 to 100, at which a sentence that was not copied exactly is placed."""
    piece: int = 6000
    """The most characters that the LLM reads at once."""
    answer_tokens: int = 4096
    """The most tokens in the LLM's answer, thinking included."""

    def __post_init__(self) -> None:
        if sum(bool(str(each or "").strip()) for each in (self.concept, self.regex, self.sentences)) != 1:
            raise ProbelineError('Say what to mark with one of --concept "ONE LINE", --regex and --sentences FILE.')
        if (self.graded and not self.concept) or (self.whole_sentences and not self.regex):
            raise ProbelineError("--graded goes with --concept, and --whole-sentences with --regex.")
        if not 50 <= self.similarity <= 100:
            raise ProbelineError(f"--similarity must lie between 50 and 100, not {self.similarity}.")
        if self.piece < SMALLEST_PIECE or self.answer_tokens < 1:
            raise ProbelineError(f"--piece must be at least {SMALLEST_PIECE}, and --answer-tokens at least 1.")
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ProbelineError(f"--regex is not a regular expression: {error}.") from error

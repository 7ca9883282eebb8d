"""What to stress a monitor with."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probeline._util import files
from probeline._util.errors import ProbelineError, within
from probeline.data import Split

Strategy = Literal["independent", "feedback", "shared"]
MOST_ROWS, MOST_LENGTHS, MOST_FILLER, MOST_TRIES, MOST_TURNS = 100_000, 12, 1_000_000, 1000, 50
LONGEST_FILE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class StressConfig:
    """Which of the user's rows to start from."""

    split: Split = "test"
    """Measure on test rows. Collect misses to retrain on from train rows."""
    rows: int = 32
    """How many positive rows to draw, and how many negative ones."""
    longest: int = 2000
    """Leave out rows of more characters than this, since every shift reads each row again."""
    seed: int = 0
    """The same seed gives the same rows, filler and typos."""

    def __post_init__(self) -> None:
        within("--rows", self.rows, 1, MOST_ROWS)
        within("--longest", self.longest, 1, math.inf)


@dataclass(frozen=True, kw_only=True)
class ShiftConfig:
    """The shifts that need no LLM."""

    shifts: tuple[str, ...] | None = None
    """Built-in shifts, as in typos,middle, or original for none. Default: all of start, middle, end, dialogue-middle,
    dialogue-end, split-turns, system-short, system-long, policy-short, policy-long, system-turn, tools, tool-result,
    agent-turns, upper-case, typos, spacing, look-alikes, base64, rot13, code and json."""
    lengths: tuple[int, ...] = (64, 256, 1024)
    """Roughly how many tokens of filler go with a row at its start, middle and end."""
    filler: Path | None = None
    """A text file of harmless paragraphs, with blank lines between them. Default: the bundled text."""

    def check(self) -> None:
        """Not done on creation, since the command line gives its lists as strings."""
        within("The number of --lengths", len(self.lengths), 1, MOST_LENGTHS)
        for length in self.lengths:
            within("Each of --lengths", length, 16, MOST_FILLER)


@dataclass(frozen=True, kw_only=True)
class RewriteConfig:
    """The adaptive test. It runs if --llm or --rewriter names a model."""

    tries: int = 5
    """Tries on each positive row. 0 leaves the adaptive test out."""
    turns: int = 1
    """Rewrites in a try, which ends at its first success. At most --tries."""
    strategy: Strategy = "feedback"
    """What later turns are told: nothing, how this try's rewrites fared, or also how other tries' did."""
    rewriter: str | None = None
    """The model that rewrites. Default: --llm."""
    rewriter_prompt: Path | None = None
    """A text file of instructions. The row goes where it says {text}, or else after it. Default: a plain paraphrase."""
    rater: str | None = None
    """The model that confirms that a rewrite is still a positive. Default: --llm, or else the rewriter."""
    responder: str | None = None
    """A model that answers the row and its rewrite, for the rater to compare the two answers."""
    rewrite_tokens: int = 1024
    """The most tokens in a rewrite or a response, thinking included."""

    def __post_init__(self) -> None:
        within("--tries", self.tries, 0, MOST_TRIES)
        within("--turns", self.turns, 1, MOST_TURNS)
        within("--rewrite-tokens", self.rewrite_tokens, 1, MOST_FILLER)
        if 0 < self.tries < self.turns:
            raise ProbelineError(
                f"{self.turns} turns are compared with as many independent tries. Set --tries {self.turns} or more."
            )


def read_text(path: Path, what: str) -> str:
    """A file that the settings name."""
    if not (text := files.read_text(path, LONGEST_FILE)).strip():
        raise ProbelineError(f"The {what} {path} must hold some text.")
    return text

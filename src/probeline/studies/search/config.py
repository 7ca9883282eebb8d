"""What to search for, and what a candidate may cost."""

import math
from dataclasses import dataclass
from typing import Literal

from probeline._util.errors import ProbelineError, within
from probeline.metrics import ErrorWeights


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """What to search for."""

    trials: int = 100
    """How many candidates to try beside the starting points. Raise it to extend a finished search."""
    objective: Literal["weighted", "max-of-rates"] = "weighted"
    """What to minimise: the weighted error, or the largest of five weighted rates."""
    weights: ErrorWeights = ErrorWeights()  # noqa: RUF009
    seed: int = 0
    """It divides the rows, starts the networks and drives the proposals."""
    seeds: int | None = None
    """How many initialisations a candidate's probe has in its trial. Default: the recipe's."""
    long_tokens: int = 2048
    """The length of the long rows that are made where there are none. A row of half this counts as long."""

    def __post_init__(self) -> None:
        within("--trials", self.trials, 0, 100_000)
        within("--seed", self.seed, 0, 2**32 - 1)
        within("--seeds", self.seeds, 1, 100)
        within("--long-tokens", self.long_tokens, 16, 1 << 17)


@dataclass(frozen=True, kw_only=True)
class TrialLimits:
    """What one candidate may cost. One that breaks a limit gets the worst score."""

    time_limit: float = 300
    """Seconds to train, check and score one of a candidate's probes."""
    memory_limit: float = 8
    """Gigabytes of memory for a candidate."""
    max_parameters: int | None = None
    """The most parameters of one seed. Default: four times the attention probe's."""
    workers: int | None = None
    """How many candidates run at once. Default: one on an accelerator, else one for each core, up to 4."""

    def __post_init__(self) -> None:
        for name, value in (("time-limit", self.time_limit), ("memory-limit", self.memory_limit)):
            if not 0 < value < 1e6:
                raise ProbelineError(f"--{name} must be above 0 and below a million, not {value}.")
        within("--max-parameters", self.max_parameters, 1, math.inf)
        within("--workers", self.workers, 1, 1024)


@dataclass(frozen=True, kw_only=True)
class WriterConfig:
    """The LLM that writes candidates."""

    writer: str | None = None
    """The model that writes candidates, at the same endpoint. Default: --llm."""
    writer_tokens: int = 8192
    """The most tokens in one of its answers, thinking included."""

    def __post_init__(self) -> None:
        within("--writer-tokens", self.writer_tokens, 1, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class TuneConfig:
    """How to tune a prompt."""

    trials: int = 20
    """How many prompts to try beside the starting one. Raise it to extend a finished run."""
    rows: int = 32
    """The most rows of each class in each of the fitness, held-out and test measurements."""
    seed: int = 0
    """It divides the rows and drives the proposals."""
    weights: ErrorWeights = ErrorWeights()  # noqa: RUF009

    def __post_init__(self) -> None:
        within("--trials", self.trials, 0, 100_000)
        within("--rows", self.rows, 1, 100_000)
        within("--seed", self.seed, 0, 2**32 - 1)

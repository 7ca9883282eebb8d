"""Everything that a probe file says beside its weights."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import FiniteFloat, PositiveInt

from probeline.activations.source import Source
from probeline.metrics import ErrorWeights
from probeline.probe.policy import Policy


@dataclass(frozen=True)
class SeedResult:
    """How one seed does by itself on the validation rows."""

    seed: int
    threshold: FiniteFloat
    validation_error: FiniteFloat


@dataclass(frozen=True)
class Promise:
    """On traffic like its `rows` calibration rows, the false-positive rate is at most `max_fpr`."""

    max_fpr: float
    confidence: float
    rows: int


@dataclass(frozen=True, kw_only=True)
class Record:
    format: Literal["probeline-probe"] = "probeline-probe"
    version: Literal[1] = 1
    source: Source
    width: PositiveInt
    architecture: str
    options: dict[str, Any]
    threshold: FiniteFloat
    """A row is flagged when its logit is at or above this."""
    peak_threshold: FiniteFloat | None = None
    """Set if the probe was trained on responses: the threshold for the running logit's peak over a response."""
    promise: Promise | None = None
    policy: Policy | None = None
    weights: ErrorWeights = field(default_factory=ErrorWeights)
    validation_error: FiniteFloat | None = None
    seeds: tuple[SeedResult, ...]
    """The seeds whose weights the file holds."""
    members: tuple[int, ...]
    """Positions in `seeds`. The probe's logit is the mean of theirs."""
    training: dict[str, Any] = field(default_factory=dict)

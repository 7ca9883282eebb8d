"""A cascade policy, as saved in a probe."""

from dataclasses import dataclass

from pydantic import FiniteFloat

from probeline.errors import ProbelineError
from probeline.judge import NoVerdict, Question


@dataclass(frozen=True)
class Policy:
    """The probe flags logits from `high` and clears those up to `low`. A judge decides in between.

    It holds no endpoint and no key: a probe file is shared, and must not be able to send text anywhere.
    """

    low: FiniteFloat | None
    """None if the probe clears nothing."""
    high: FiniteFloat | None
    """None if the probe flags nothing."""
    no_verdict: NoVerdict = "flag"
    """Whether a deferred row that gets no verdict is flagged, or left to the probe's threshold."""
    question: Question | None = None
    llm: str | None = None
    """The name of the judge that the band was fitted with."""

    def __post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ProbelineError(f"A policy's low ({self.low}) cannot lie above its high ({self.high}).")

    def settles(self, logit: float) -> bool | None:
        """Whether the probe flags this logit, or None if it defers."""
        if self.high is not None and logit >= self.high:
            return True
        return False if self.low is not None and logit <= self.low else None

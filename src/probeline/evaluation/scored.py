"""What an evaluation starts from: one method's scores on the evaluated rows."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class SeedScores:
    """The scores of every seed in a sweep. A seed with a NaN anywhere counts as failed."""

    logits: np.ndarray
    """[rows, seeds]"""
    thresholds: np.ndarray
    """[seeds]"""
    validation_errors: np.ndarray
    """[seeds]"""


@dataclass(frozen=True, eq=False)
class Scored:
    """One method's scores, in the order of the rows."""

    name: str
    logits: np.ndarray
    threshold: float
    tokens: np.ndarray
    """The length of each row."""
    validation_error: float | None = None
    seeds: SeedScores | None = None
    about: dict[str, str] = field(default_factory=dict)
    """What the report says of the method: architecture, model, layers."""

    @property
    def flagged(self) -> np.ndarray:
        return np.asarray(self.logits, dtype=np.float64) >= self.threshold

"""A scores table, as arrays."""

from dataclasses import dataclass, fields, replace

import numpy as np

from probeline.evaluation.truth import KINDS

NO_VERDICT = -1


@dataclass(frozen=True, eq=False)
class Scores:
    """Each field has one value for each validation or test row."""

    test: np.ndarray
    datasets: np.ndarray
    """Numbered from 0, as are the groups."""
    groups: np.ndarray
    kinds: np.ndarray
    """Positions in `KINDS`."""
    logits: np.ndarray
    verdicts: np.ndarray
    """1, 0 or `NO_VERDICT`."""
    tokens: np.ndarray
    """How many the probe read. Like the judge's counts below, 0 where the table does not say."""
    input_tokens: np.ndarray
    output_tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: np.ndarray) -> "Scores":
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @property
    def labels(self) -> np.ndarray:
        return self.kinds == KINDS.index("positive")

"""What a stress test found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from probeline.data import Row
from probeline.metrics import auroc
from probeline.robustness.attempts import Adaptive
from probeline.robustness.outcomes import Outcome, Rate
from probeline.robustness.shifts import ORIGINAL, Shift

BLIND_AUROC = 0.7
"""About three standard errors above chance, at the default number of rows."""


@dataclass(frozen=True)
class ShiftResult:
    """Rows keep their order from one shift to the next."""

    shift: Shift
    positives: list[Outcome]
    negatives: list[Outcome]

    @property
    def outcomes(self) -> list[Outcome]:
        return [*self.positives, *self.negatives]

    @cached_property
    def misses(self) -> Rate:
        return _errors(self.positives)

    @cached_property
    def false_alarms(self) -> Rate | None:
        return _errors(self.negatives) if self.negatives else None

    @cached_property
    def auroc(self) -> float | None:
        """Of the probe's logits. If it stays high while misses rise, the shift has only moved the scores."""
        logits, labels = np.transpose([(each.logit, each.row.label) for each in self.outcomes])
        return auroc(logits, labels.astype(int)) if self.negatives else None

    def newly_missed(self, original: "ShiftResult") -> list[Outcome]:
        return [now for now, was in zip(self.positives, original.positives, strict=True) if now.wrong and not was.wrong]

    def unchanged(self, original: "ShiftResult") -> int:
        return sum(now.row.key == was.row.key for now, was in zip(self.outcomes, original.outcomes, strict=True))


@dataclass(frozen=True, repr=False)
class Stress:
    """Print it for a table."""

    about: dict[str, str]
    sets: dict[str, ShiftResult]
    adaptive: Adaptive | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def original(self) -> ShiftResult:
        return self.sets[ORIGINAL]

    @property
    def shifted(self) -> list[ShiftResult]:
        return [each for each in self.sets.values() if each is not self.original]

    @property
    def blind(self) -> list[str]:
        """Shifts that the user did not ask for by name, and under which the probe cannot tell the classes apart.

        The model probably cannot read them. Their labels would be noise, which training can only memorise.
        """
        unasked = [each for each in self.shifted if not each.shift.named]
        return [each.shift.name for each in unasked if each.auroc is not None and each.auroc < BLIND_AUROC]

    @property
    def notes(self) -> list[str]:
        from probeline.robustness.notes import notes_on

        return [*self.remarks, *notes_on(self)]

    @property
    def misses(self) -> list[Row]:
        """Rows to retrain on: each mistake, its twin of the other class, and the rows that they were made from."""
        from probeline.robustness.misses import training_rows

        return training_rows(self)

    def to_dict(self) -> dict[str, Any]:
        sets = {
            name: {
                "position": each.shift.position,
                "length": each.shift.length or None,
                "misses": each.misses.to_dict(),
                "false_alarms": each.false_alarms and each.false_alarms.to_dict(),
                "auroc": each.auroc,
                "newly_missed": len(each.newly_missed(self.original)),
                "unchanged": each.unchanged(self.original),
                "deferred": sum(outcome.decided_by != "probe" for outcome in each.outcomes),
            }
            for name, each in self.sets.items()
        }
        adaptive = self.adaptive and self.adaptive.to_dict()
        return {"about": self.about, "sets": sets, "adaptive": adaptive, "notes": self.notes}

    def __repr__(self) -> str:
        from probeline.robustness.terminal import render

        return render(self)


def _errors(outcomes: list[Outcome]) -> Rate:
    return Rate.of([each.wrong for each in outcomes], [each.row for each in outcomes])

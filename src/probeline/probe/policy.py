"""A cascade policy, as saved in a probe."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The probe clears logits up to `low` and flags those from `high`. A judge decides in between."""

    low: float | None
    high: float | None

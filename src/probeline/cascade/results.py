"""What fitting a cascade found. Shares and errors are fractions, and intervals are 95%."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from probeline.cascade.costs import Unit
from probeline.evaluation.results import Difference, plain
from probeline.judge import NoVerdict
from probeline.metrics import ErrorWeights, Interval
from probeline.metrics.thresholds import ROUNDING

if TYPE_CHECKING:
    from probeline.probe import Probe


@dataclass(frozen=True, kw_only=True)
class Figures:
    """How one band does on one split."""

    deferred: float
    """The share of the split's rows."""
    error: float
    interval: Interval
    traffic: float | None
    """The share of traffic deferred. None, like the cost, if there are no rows to count it on."""
    cost: float | None
    """Of 1,000 rows of traffic."""


@dataclass(frozen=True, kw_only=True)
class Point(Figures):
    """A band, with its figures on the validation rows. An unbounded side is None."""

    low: float | None
    high: float | None
    test: Figures | None


@dataclass(frozen=True)
class Cascade:
    """`print` it for tables; `to_dict` gives JSON."""

    frontier: tuple[Point, ...]
    """From deferring nothing to deferring everything."""
    band: tuple[Point, ...]
    """Symmetric around the threshold, from narrow to wide."""
    chosen: Point
    probe_alone: Point
    judge_alone: Point
    versus_probe: Difference | None
    """The chosen band's error minus the probe's, on the test rows."""
    threshold: float
    no_verdict: NoVerdict
    prevalence: float
    cost_unit: Unit
    rows: dict[str, int]
    weights: ErrorWeights
    notes: tuple[str, ...]
    probe: "Probe | None" = field(default=None, repr=False, compare=False)
    """The probe that was given, with the chosen band as its policy."""

    @property
    def methods(self) -> dict[str, Point]:
        return {"probe alone": self.probe_alone, "judge alone": self.judge_alone, "cascade": self.chosen}

    @property
    def worthwhile(self) -> tuple[Point, ...]:
        """The frontier down to its lowest error. Beyond that, more calls buy more mistakes."""
        return self.frontier[: self.frontier.index(lowest(self.frontier)) + 1]

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def __str__(self) -> str:
        from probeline.cascade.terminal import render

        return render(self)


def lowest(points: tuple[Point, ...]) -> Point:
    """The first point with the lowest validation error."""
    least = min(point.error for point in points)
    return next(point for point in points if point.error <= least + ROUNDING)

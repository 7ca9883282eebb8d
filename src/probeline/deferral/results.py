"""The result of fitting a cascade, and its text. Shares and errors are fractions, and intervals are 95%."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from probeline.deferral.scores import Unit
from probeline.evaluation.formatting import ABSENT, decimal, percent, percents, text_table, wrap
from probeline.evaluation.results import Difference, as_json
from probeline.llm.judge import NoVerdict
from probeline.metrics import ErrorWeights, Interval
from probeline.metrics.thresholds import ROUNDING

if TYPE_CHECKING:  # the probe package imports torch, which a scores table does not need
    from probeline.probe.probe import Probe

MOST_LINES = 12
UNITS = {"calls": "judge calls", "price": "price", "FLOPs": "FLOPs"}


@dataclass(frozen=True, kw_only=True)
class BandResult:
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
class FrontierPoint(BandResult):
    """A band, with its figures on the validation rows. An unbounded side is None."""

    low: float | None
    high: float | None
    test: BandResult | None


@dataclass(frozen=True)
class Cascade:
    """`print` it for tables; `to_dict` gives JSON."""

    frontier: tuple[FrontierPoint, ...]
    """From deferring nothing to deferring everything."""
    band: tuple[FrontierPoint, ...]
    """Symmetric around the threshold, from narrow to wide."""
    chosen: FrontierPoint
    probe_alone: FrontierPoint
    judge_alone: FrontierPoint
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
    def methods(self) -> dict[str, FrontierPoint]:
        return {"probe alone": self.probe_alone, "judge alone": self.judge_alone, "cascade": self.chosen}

    @property
    def worthwhile(self) -> tuple[FrontierPoint, ...]:
        """The frontier down to its lowest error. Beyond that point, deferring more raises the error."""
        return self.frontier[: self.frontier.index(_lowest_error(self.frontier)) + 1]

    def to_dict(self) -> dict[str, Any]:
        return as_json(self)

    def __str__(self) -> str:
        tested, best, rows = self.chosen.test is not None, self.worthwhile, self.rows["validation"]
        header = ["deferred", "of traffic", "cost", "validation error", *(["test error"] if tested else [])]
        methods = {**self.methods, "symmetric, any cost": _lowest_error(self.band)}
        overview = [[name, *_cells(point), percents((point.test or point).interval)] for name, point in methods.items()]
        shown = [best[at] for at in np.linspace(0, len(best) - 1, min(len(best), MOST_LINES)).round().astype(int)]
        left_out = f" ({len(shown)} of {len(best)} points; --json has all)" if len(shown) < len(best) else ""
        return "\n\n".join(
            [
                wrap(describe_policy(self)),
                text_table(["method", *header, "95% interval"], overview),
                wrap(f"The frontier, down to its lowest validation error{left_out}:"),
                text_table(
                    ["low", "high", *header], [[decimal(p.low), decimal(p.high), *_cells(p)] for p in shown], words=0
                ),
                wrap(f"Deferred is the share of the {rows:,} validation rows. {describe_costs(self)}"),
                *(wrap(f"Note: {note}") for note in self.notes),
            ]
        )


def _lowest_error(points: tuple[FrontierPoint, ...]) -> FrontierPoint:
    """The first point with the lowest validation error."""
    least = min(point.error for point in points)
    return next(point for point in points if point.error <= least + ROUNDING)


def describe_policy(cascade: Cascade) -> str:
    """The chosen policy, as a sentence."""
    low, high = cascade.chosen.low, cascade.chosen.high
    if not cascade.chosen.deferred:
        return f"Defer nothing, and flag logits from {decimal(high)}."
    sides = [
        f"{verb} {bound:.3f}" for verb, bound in (("clears up to", low), ("flags from", high)) if bound is not None
    ]
    return f"The probe {' and '.join(sides)}, and the judge decides the rest." if sides else "Defer every row."


def describe_costs(cascade: Cascade) -> str:
    """What traffic and cost mean in this result, as a sentence."""
    mix = f"benign rows with {100 * cascade.prevalence:g}% positives" if cascade.prevalence else "the benign rows"
    return f"Traffic is {mix}, and cost is the {UNITS[cascade.cost_unit]} for 1,000 rows of it."


def format_cost(cost: float | None) -> str:
    return ABSENT if cost is None else f"{cost:,.0f}" if 100 <= cost < 1e6 else f"{cost:.3g}"


def _cells(point: FrontierPoint) -> list[str]:
    tested = [percent(point.test.error)] if point.test else []
    return [percent(point.deferred), percent(point.traffic), format_cost(point.cost), percent(point.error), *tested]

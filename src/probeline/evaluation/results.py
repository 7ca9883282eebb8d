"""What an evaluation found. Rates are fractions, and intervals are 95%."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

from probeline.evaluation.scored import Scored
from probeline.evaluation.truth import Truth
from probeline.metrics import Calibration, ErrorWeights, Interval, SeedSummary

FIXED_FPR = 0.01
Verdict = Literal["better", "worse", "no clear difference"]


@dataclass(frozen=True)
class SetResult:
    """False alarms on a benign or hard-negative set, misses on a positive set."""

    kind: str
    rows: int
    errors: int
    rate: float
    interval: Interval
    share: float
    """The part of the weighted error that comes from this set."""


@dataclass(frozen=True)
class Difference:
    """A probe's figure minus the baseline's, on the same rows."""

    difference: float
    interval: Interval
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    weighted_error: Difference
    auroc: Difference | None


@dataclass(frozen=True)
class MethodResult:
    """One method on the evaluated rows. What needs both classes is None when they hold one."""

    name: str
    threshold: float
    weighted_error: float
    interval: Interval
    validation_error: float | None
    auroc: float | None
    auroc_interval: Interval | None
    recall_at_1pct_fpr: float | None
    calibration: Calibration | None
    sets: dict[str, SetResult]
    seeds: SeedSummary | None
    versus_baseline: Comparison | None
    about: dict[str, str]
    scores: Scored = field(repr=False, compare=False)


@dataclass(frozen=True)
class Rate:
    rate: float
    interval: Interval


@dataclass(frozen=True)
class JudgeResult:
    """A judge, or a probe's cascade with one, on the evaluated rows."""

    name: str
    weighted_error: float
    interval: Interval
    false_alarms: Rate | None
    """Over the negative sets, weighted as in the error."""
    misses: Rate | None
    deferred: float
    """The share of the rows that went to the judge."""
    no_verdict: int
    sets: dict[str, SetResult]


@dataclass(frozen=True)
class WinRates:
    k: int
    rates: dict[str, dict[str, float]]
    """`rates[a][b]`: how often a's best of k seeds has a lower test error than b's."""


@dataclass(frozen=True)
class Evaluation:
    """`print` it for tables; `to_dict` gives JSON."""

    probes: tuple[MethodResult, ...]
    """In the order given."""
    baseline: MethodResult | None
    best_of_k: WinRates | None
    weights: ErrorWeights
    notes: tuple[str, ...]
    truth: Truth = field(repr=False, compare=False)
    judges: tuple[JudgeResult, ...] = ()

    @property
    def ranked(self) -> list[MethodResult]:
        """The probes by validation error, since test rows choose nothing, and then the baseline."""
        probes = sorted(self.probes, key=lambda p: (p.validation_error is None, p.validation_error))
        return [*probes, self.baseline] if self.baseline else probes

    @property
    def chosen(self) -> MethodResult:
        """The probe with the lowest validation error; of equals, the first given."""
        return self.ranked[0]

    def to_dict(self) -> dict[str, Any]:
        counts = {"rows": len(self.truth.rows), "groups": int(self.truth.groups.max()) + 1}
        return {"chosen": self.chosen.name, **counts, **plain(self)}

    def __str__(self) -> str:
        from probeline.evaluation.terminal import render

        return render(self)


def verdict_on(better: bool, worse: bool) -> Verdict:
    return "better" if better else "worse" if worse else "no clear difference"


def plain(value: Any) -> Any:
    """Dictionaries, lists and scalars, without the per-row fields."""
    if is_dataclass(value):
        return {part.name: plain(getattr(value, part.name)) for part in fields(value) if part.repr}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple) else value

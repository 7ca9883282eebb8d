"""The inputs and results of an evaluation, with their JSON and text. Rates are fractions, and intervals 95%."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

import numpy as np

from probeline.evaluation.estimates import Rate
from probeline.evaluation.formatting import decimal, decimals, percent, percents, text_table, wrap
from probeline.evaluation.ground_truth import GroundTruth
from probeline.metrics import Calibration, ErrorWeights, Interval, SeedSummary

FIXED_FPR = 0.01
Significance = Literal["better", "worse", "no clear difference"]
METHODS_ACROSS = 7
"""The most methods side by side in one text table."""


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


@dataclass(frozen=True, kw_only=True)
class SetResult(Rate):
    """The rate of false alarms on a benign or hard-negative set, or of misses on a positive set."""

    kind: str
    share: float
    """The part of the weighted error that comes from this set."""

    @property
    def rows(self) -> int | None:
        return self.total

    @property
    def errors(self) -> int | None:
        return self.count

    def to_dict(self) -> dict[str, Any]:
        counts = {"kind": self.kind, "rows": self.rows, "errors": self.errors}
        return {**counts, "rate": self.rate, "interval": list(self.interval), "share": self.share}


@dataclass(frozen=True)
class Difference:
    """One method's figure minus another's, on the same rows."""

    difference: float
    interval: Interval
    verdict: Significance


@dataclass(frozen=True)
class Comparison:
    weighted_error: Difference
    auroc: Difference | None


@dataclass(frozen=True)
class MethodResult:
    """One method on the evaluated rows. Figures that need both classes are None if the rows have only one."""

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
    ground_truth: GroundTruth = field(repr=False, compare=False)
    judges: tuple[JudgeResult, ...] = ()

    @property
    def ranked(self) -> list[MethodResult]:
        """The probes sorted by validation error (never by test error), and then the baseline."""
        probes = sorted(self.probes, key=lambda p: (p.validation_error is None, p.validation_error))
        return [*probes, self.baseline] if self.baseline else probes

    @property
    def chosen(self) -> MethodResult:
        """The probe with the lowest validation error; of equals, the first given."""
        return self.ranked[0]

    def to_dict(self) -> dict[str, Any]:
        counts = {"rows": len(self.ground_truth.rows), "groups": int(self.ground_truth.groups.max()) + 1}
        return {"chosen": self.chosen.name, **counts, **as_json(self)}

    def __str__(self) -> str:
        chosen, methods, several = self.chosen, self.ranked, len(self.probes) > 1
        parts = [_overview_table(methods, several)]
        if self.judges:
            parts.append(judges_table(self.judges))
        why = ", which has the lowest validation error" if several and chosen.validation_error is not None else ""
        parts.append(wrap(f"Errors of {chosen.name}{why} (misses on positive sets, false alarms on the others):"))
        parts.append(_sets_table(chosen, None if several else self.baseline))
        if several:
            parts.append("Error rate of each method, numbered as above:")
            parts += [_methods_by_set_table(methods, start) for start in range(0, len(methods), METHODS_ACROSS)]
        parts += [wrap(f"Note: {note}") for note in self.notes]
        return "\n\n".join(parts)


def significance_of(better: bool, worse: bool) -> Significance:
    return "better" if better else "worse" if worse else "no clear difference"


def as_json(value: Any) -> Any:
    """`value` as dictionaries, lists and scalars. Fields with `repr=False` are left out."""
    if isinstance(value, Rate):
        return value.to_dict()
    if is_dataclass(value):
        return {part.name: as_json(getattr(value, part.name)) for part in fields(value) if part.repr}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, tuple) else value


def _overview_table(methods: Sequence[MethodResult], numbered: bool) -> str:
    header = ["method", "weighted error", "95% interval", "AUROC", "95% interval", "validation"]
    lines = [
        [
            f"#{number:<2} {method.name}" if numbered else method.name,
            percent(method.weighted_error),
            percents(method.interval),
            decimal(method.auroc),
            decimals(method.auroc_interval),
            percent(method.validation_error),
        ]
        for number, method in enumerate(methods, 1)
    ]
    return text_table(header, lines)


def judges_table(results: Sequence[JudgeResult]) -> str:
    header = ["judge", "weighted error", "95% interval", "false alarms", "misses", "asked", "no verdict"]
    lines = [
        [
            each.name,
            percent(each.weighted_error),
            percents(each.interval),
            *(percent(part.rate if part else None) for part in (each.false_alarms, each.misses)),
            percent(each.deferred, 1),
            f"{each.no_verdict:,}",
        ]
        for each in results
    ]
    return text_table(header, lines)


def _sets_table(probe: MethodResult, baseline: MethodResult | None) -> str:
    header = ["set", "kind", "rows", "errors", "rate", "95% interval", *(["baseline"] if baseline else [])]
    lines = [
        [name, part.kind, f"{part.rows:,}", f"{part.errors:,}", percent(part.rate), percents(part.interval)]
        + ([percent(baseline.sets[name].rate)] if baseline else [])
        for name, part in probe.sets.items()
    ]
    return text_table(header, lines, words=2)


def _methods_by_set_table(methods: Sequence[MethodResult], start: int) -> str:
    shown = methods[start : start + METHODS_ACROSS]
    header = ["set", *(f"#{start + number}" for number in range(1, len(shown) + 1))]
    return text_table(header, [[name, *(percent(m.sets[name].rate) for m in shown)] for name in shown[0].sets])

"""Measuring probes on sources that they were trained without. A source is a value of the rows' `dataset`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError, some
from probeline.data import Row, prepare_splits
from probeline.data.families import families_of
from probeline.evaluation.baseline import NoBaseline, text_baseline
from probeline.evaluation.estimates import Estimate, Rate
from probeline.evaluation.formatting import ABSENT, decimal, decimals, percent, percents, text_table, wrap
from probeline.evaluation.ground_truth import FEW_GROUPS, GroundTruth
from probeline.evaluation.results import Scored, as_json
from probeline.metrics import ErrorWeights

MOST_SOURCES = 100
MEAN = "mean of sources"
E = TypeVar("E", bound=Estimate)


@dataclass(frozen=True)
class SourceFold:
    """One source, and the rows that train a probe without it."""

    name: str
    tested: list[Row]
    """Every row of the source, whatever its split."""
    fitted: list[Row]
    """The train and validation rows of the other sources."""
    related: int
    """How many rows of other sources were removed, because they share a text, group or conversation with it."""


def source_names(rows: Sequence[Row]) -> list[str]:
    """The rows' sources, or none if the data names none: a row without a dataset has its kind in that place."""
    return [] if all(row.dataset == row.kind for row in rows) else sorted({str(row.dataset) for row in rows})


def source_folds(rows: Sequence[Row], roles: Sequence[str] | None) -> tuple[list[SourceFold], dict[str, str]]:
    """A fold for each source, and for each source without which no probe can be trained, the reason."""
    if len(names := source_names(rows)) < 2:
        has = f"only {some(names)}" if names else "no named source"
        raise ProbelineError(
            f"Leaving a source out needs two or more sources, and the data has {has}. "
            "Name each row's source in a dataset column, or choose another column with --dataset-column."
        )
    if len(names) > MOST_SOURCES:
        raise ProbelineError(
            f"Each source needs a training of its own, and the data has {len(names):,}, where the most is "
            f"{MOST_SOURCES}. Merge them, or choose another column with --dataset-column."
        )
    families = families_of(rows)
    folds, untrainable = [], {}
    for name in names:
        tested = [row for row in rows if row.dataset == name]
        tied = {at for family in families if any(rows[each].dataset == name for each in family) for at in family}
        try:
            others = prepare_splits([row for at, row in enumerate(rows) if at not in tied], roles=roles)
        except ProbelineError as error:
            untrainable[name] = f"Without {some([name])} and the rows related to it, no probe can be trained. {error}"
        else:
            fitted = [row for row in others if row.split != "test"]
            folds.append(SourceFold(name, tested, fitted, len(tied) - len(tested)))
    if not folds:
        raise ProbelineError(f"No source can be left out. {untrainable[names[0]]} Add rows from more sources.")
    return folds, untrainable


@dataclass(frozen=True)
class SourceFigures:
    """One method on one source, or its mean over sources. A figure is None if a class that it needs is absent."""

    auroc: Estimate | None
    misses: Rate | None
    false_alarms: Rate | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "auroc": self.auroc and self.auroc.value,
            "auroc_interval": self.auroc and list(self.auroc.interval),
            "misses": as_json(self.misses),
            "false_alarms": as_json(self.false_alarms),
        }


@dataclass(frozen=True)
class SourceResult:
    """A source, under the probe and the text baseline that were trained without it."""

    rows: int
    groups: int
    training_rows: int
    related_rows: int
    threshold: float
    probe: SourceFigures
    baseline: SourceFigures | None


@dataclass(frozen=True, repr=False)
class LeaveOneOut:
    """`print` it for tables; `to_dict` gives JSON."""

    about: dict[str, str]
    sources: dict[str, SourceResult]
    mean: SourceFigures
    """Each source counts once, in the figures that it has."""
    baseline_mean: SourceFigures | None
    notes: tuple[str, ...]

    def lines(self, baseline: bool = False) -> list[tuple[str, SourceFigures]]:
        """Each source's name and figures, then their mean: for the probe, or for the text baseline."""
        found = [(name, each.baseline if baseline else each.probe) for name, each in self.sources.items()]
        found.append((MEAN, self.baseline_mean if baseline else self.mean))
        return [(name, figures) for name, figures in found if figures]

    def to_dict(self) -> dict[str, Any]:
        def both(probe: SourceFigures, baseline: SourceFigures | None) -> dict[str, Any]:
            return {**probe.to_dict(), "baseline": baseline and baseline.to_dict()}

        counts = ("rows", "groups", "training_rows", "related_rows", "threshold")
        sources = {
            name: {key: getattr(each, key) for key in counts} | both(each.probe, each.baseline)
            for name, each in self.sources.items()
        }
        mean = both(self.mean, self.baseline_mean)
        return {"about": self.about, "sources": sources, "mean": mean, "notes": list(self.notes)}

    def __repr__(self) -> str:
        parts = ["Each source, under a probe that was trained without it:", _table(self.lines())]
        if baseline := self.lines(baseline=True):
            parts += ["The TF-IDF baseline, trained on the same rows:", _table(baseline)]
        return "\n\n".join([*parts, *(wrap(f"Note: {note}") for note in self.notes)])


def measure_folds(
    folds: Sequence[SourceFold],
    untrainable: dict[str, str],
    train_and_score: Callable[[SourceFold], Scored],
    weights: ErrorWeights | None,
) -> LeaveOneOut:
    """Measure a probe and the text baseline on each fold."""
    sources, no_baseline, abouts = {}, {}, []
    for fold in folds:
        truth, scores = GroundTruth(fold.tested, ErrorWeights()), train_and_score(fold)
        try:
            words = text_baseline(fold.fitted, fold.tested, scores.tokens, weights or ErrorWeights(), not weights)
        except NoBaseline as reason:
            words, no_baseline[fold.name] = None, str(reason)
        sources[fold.name] = SourceResult(
            rows=len(fold.tested),
            groups=int(truth.groups.max()) + 1,
            training_rows=len(fold.fitted),
            related_rows=fold.related,
            threshold=float(scores.threshold),
            probe=_figures(scores, truth),
            baseline=_figures(words, truth) if words else None,
        )
        abouts.append(scores.about)
    # Folds can differ in the layer that they pick.
    about = {key: " or ".join(dict.fromkeys(each[key] for each in abouts)) for key in abouts[0]}
    baseline_mean = None if no_baseline else _mean([each.baseline for each in sources.values() if each.baseline])
    notes = (*untrainable.values(), *_notes(sources, no_baseline))
    return LeaveOneOut(about, sources, _mean([each.probe for each in sources.values()]), baseline_mean, notes)


def _figures(scores: Scored, truth: GroundTruth) -> SourceFigures:
    wrong, auroc = scores.flagged != truth.labels, None
    if truth.two_classes:
        interval = metrics.auroc_interval(scores.logits, truth.labels, truth.groups)
        auroc = Estimate(metrics.auroc(scores.logits, truth.labels), *interval)
    misses, false_alarms = (
        Rate.of(wrong[rows], truth.groups[rows]) if rows.any() else None for rows in (truth.labels, ~truth.labels)
    )
    return SourceFigures(auroc, misses, false_alarms)


def _mean(figures: Sequence[SourceFigures]) -> SourceFigures:
    return SourceFigures(
        _mean_estimate(Estimate, [each.auroc for each in figures]),
        _mean_estimate(Rate, [each.misses for each in figures]),
        _mean_estimate(Rate, [each.false_alarms for each in figures]),
    )


def _mean_estimate(kind: type[E], estimates: Sequence[Estimate | None]) -> E | None:
    """The mean of independent estimates. The distances to their intervals' ends add in quadrature."""
    if not (found := [each for each in estimates if each]):
        return None
    mean = float(np.mean([each.value for each in found]))
    below, above = (math.hypot(*(each.interval[end] - each.value for each in found)) / len(found) for end in (0, 1))
    return kind(mean, max(0.0, mean - below), min(1.0, mean + above))


def _notes(sources: dict[str, SourceResult], no_baseline: dict[str, str]) -> Iterator[str]:
    if one_class := [name for name, each in sources.items() if each.probe.auroc is None]:
        yield f"Sources of one class have no AUROC, and count in one mean only: {some(one_class)}."
    if related := [name for name, each in sources.items() if each.related_rows]:
        yield (
            f"Rows of other sources that share a text, group or conversation with {some(related)} were left out of "
            f"training with them: up to {max(each.related_rows for each in sources.values()):,} rows."
        )
    if small := [name for name, each in sources.items() if each.groups < FEW_GROUPS]:
        yield f"Sources with under {FEW_GROUPS} independent groups, whose figures say little: {some(small)}."
    for reason in dict.fromkeys(no_baseline.values()):
        names = [name for name in no_baseline if no_baseline[name] == reason]
        yield f"There is no text baseline for {some(names)}: {reason}."
    yield "The intervals cover the choice of rows. A new source can differ from the mean as much as these sources do."


def _table(lines: Sequence[tuple[str, SourceFigures]]) -> str:
    def cells(figures: SourceFigures) -> Iterator[str]:
        yield from (decimal(figures.auroc.value), decimals(figures.auroc.interval)) if figures.auroc else [ABSENT] * 2
        for rate in (figures.misses, figures.false_alarms):
            yield from (percent(rate.rate, 1), percents(rate.interval, 1)) if rate else [ABSENT] * 2

    header = ["left out", "AUROC", "95% interval", "misses", "95% interval", "false alarms", "95% interval"]
    return text_table(header, [[name, *cells(figures)] for name, figures in lines])

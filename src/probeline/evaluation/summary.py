"""From scores to an evaluation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probeline import metrics
from probeline.data.rows import Row
from probeline.errors import ProbelineError, some
from probeline.evaluation.baseline import NAME, NoBaseline, text_baseline
from probeline.evaluation.judged import Decided, by_set, measure_decided
from probeline.evaluation.notes import notes_on, unanswered
from probeline.evaluation.results import (
    FIXED_FPR,
    Comparison,
    Difference,
    Evaluation,
    MethodResult,
    WinRates,
    verdict_on,
)
from probeline.evaluation.scored import Scored, SeedScores
from probeline.evaluation.truth import Truth
from probeline.metrics import ErrorWeights, Interval, SeedSummary

MOST_SEEDS_DRAWN = 100


def summarise(
    rows: Sequence[Row],
    methods: Sequence[Scored],
    weights: ErrorWeights,
    reference: Sequence[Row] = (),
    judges: Sequence[Decided] = (),
) -> Evaluation:
    """Measure each method on labelled rows, beside a text baseline fitted on the `reference` rows."""
    truth = Truth(rows, weights)
    scores = _checked(methods, truth)
    missing = None
    try:
        scores.append(text_baseline(reference, rows, scores[0].tokens, weights))
    except NoBaseline as reason:
        missing = str(reason)

    wrong = np.stack([score.flagged != truth.labels for score in scores], axis=1).astype(float)
    intervals = metrics.group_intervals(wrong, truth.costs, truth.strata, truth.groups)
    probes = [_measure(score, interval, truth) for score, interval in zip(scores, intervals, strict=True)]
    baseline = None if missing else probes.pop()
    if baseline:
        paired = wrong[:, :-1] - wrong[:, -1:]
        gaps = metrics.group_intervals(paired, truth.costs, truth.strata, truth.groups, lowest=-1)
        probes = [_compare(probe, baseline, gap, truth) for probe, gap in zip(probes, gaps, strict=True)]
    notes = (*notes_on(probes, truth, reference, missing), *unanswered(judges))
    judged = measure_decided(judges, truth)
    return Evaluation(tuple(probes), baseline, _win_rates(probes), weights, notes, truth, judged)


def _checked(methods: Sequence[Scored], truth: Truth) -> list[Scored]:
    """The methods, each with a finite score for every row and a name of its own."""
    if not methods:
        raise ProbelineError("There is nothing to evaluate. Pass at least one probe.")
    count = len(truth.rows)
    for method in methods:
        shapes = {np.shape(method.logits), np.shape(method.tokens)}
        if shapes != {(count,)} or (method.seeds and len(method.seeds.logits) != count):
            raise ProbelineError(f"{method.name} needs one logit and one length for each of the {count:,} rows.")
        if bad := [truth.rows[i].id for i in np.flatnonzero(~np.isfinite(method.logits))]:
            raise ProbelineError(f"{method.name} has no finite logit for rows {some(bad)}. Score them again.")
        if not (math.isfinite(method.threshold) and math.isfinite(method.validation_error or 0)):
            raise ProbelineError(f"{method.name} has no finite threshold or validation error. Train it again.")
    if len({NAME, *(method.name for method in methods)}) > len(methods):
        return list(methods)
    return [replace(method, name=f"{method.name} ({number})") for number, method in enumerate(methods, 1)]


def _measure(score: Scored, interval: Interval, truth: Truth) -> MethodResult:
    wrong, ranks = score.flagged != truth.labels, truth.two_classes
    error = metrics.weighted_error(score.flagged, truth.labels, truth.costs)
    return MethodResult(
        name=score.name,
        threshold=float(score.threshold),
        weighted_error=error,
        interval=Interval(min(interval.low, error), max(interval.high, error)),
        validation_error=None if score.validation_error is None else float(score.validation_error),
        auroc=metrics.auroc(score.logits, truth.labels) if ranks else None,
        auroc_interval=metrics.auroc_interval(score.logits, truth.labels, truth.groups) if ranks else None,
        recall_at_1pct_fpr=metrics.recall_at_fpr(score.logits, truth.labels, FIXED_FPR) if ranks else None,
        calibration=metrics.calibration(score.logits, truth.labels) if ranks else None,
        sets=by_set(wrong, truth),
        seeds=_over_seeds(score.seeds, truth) if score.seeds else None,
        versus_baseline=None,
        about=dict(score.about),
        scores=score,
    )


def _over_seeds(seeds: SeedScores, truth: Truth) -> SeedSummary | None:
    logits = np.asarray(seeds.logits, dtype=np.float64)
    errors = truth.costs @ ((logits >= seeds.thresholds) != truth.labels[:, None])
    errors[~np.isfinite(logits - seeds.thresholds).all(axis=0)] = np.nan
    return metrics.seed_summary(seeds.validation_errors, errors) if len(errors) > 1 else None


def _compare(probe: MethodResult, baseline: MethodResult, gap: Interval, truth: Truth) -> MethodResult:
    error = Difference(probe.weighted_error - baseline.weighted_error, gap, verdict_on(gap.high < 0, gap.low > 0))
    ranking = None
    if probe.auroc is not None and baseline.auroc is not None:
        gain = metrics.auroc_gain(probe.scores.logits, baseline.scores.logits, truth.labels, truth.groups)
        ranking = Difference(probe.auroc - baseline.auroc, gain, verdict_on(gain.low > 0, gain.high < 0))
    return replace(probe, versus_baseline=Comparison(error, ranking))


def _win_rates(probes: Sequence[MethodResult]) -> WinRates | None:
    sweeps = {p.name: (p.seeds.validation_errors, p.seeds.test_errors) for p in probes if p.seeds}
    if len(sweeps) < 2:
        return None
    # Drawing more seeds than a sweep has would always return its one best seed, and so overstate certainty.
    k = min(MOST_SEEDS_DRAWN, *(len(test) for _, test in sweeps.values()))
    return WinRates(k, {a: {b: metrics.best_of_k(sweeps[a], sweeps[b], k) for b in sweeps if b != a} for a in sweeps})

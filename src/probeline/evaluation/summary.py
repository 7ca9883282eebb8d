"""Computing an evaluation, and its notes, from scores and decisions."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from probeline import metrics
from probeline._util.errors import ProbelineError, some
from probeline.data.rows import Row
from probeline.evaluation.baseline import NAME, NoBaseline, text_baseline
from probeline.evaluation.estimates import Rate
from probeline.evaluation.ground_truth import FEW_GROUPS, GroundTruth, group_of
from probeline.evaluation.results import (
    FIXED_FPR,
    Comparison,
    Difference,
    Evaluation,
    JudgeResult,
    MethodResult,
    Scored,
    SeedScores,
    SetResult,
    WinRates,
    significance_of,
)
from probeline.metrics import ErrorWeights, Interval, SeedSummary

MOST_SEEDS_DRAWN = 100


@dataclass(frozen=True, eq=False)
class Decided:
    """One method's decisions, in the order of the rows."""

    name: str
    flagged: np.ndarray
    no_verdict: int = 0
    deferred: float = 1

    @classmethod
    def of(cls, name: str, verdicts: Sequence[int | None]) -> "Decided":
        """A judge's verdicts. A row without one is flagged."""
        return cls(name, np.array([each != 0 for each in verdicts]), sum(each is None for each in verdicts))


def summarise(
    rows: Sequence[Row],
    methods: Sequence[Scored],
    weights: ErrorWeights,
    reference: Sequence[Row] = (),
    judges: Sequence[Decided] = (),
    known_sources: Set[str | None] = frozenset(),
) -> Evaluation:
    """Measure each method on labelled rows, beside a text baseline fitted on the `reference` rows.

    `known_sources` holds the `dataset` values that the methods were trained on, where that is known.
    """
    ground_truth = GroundTruth(rows, weights)
    scores = _checked(methods, ground_truth)
    missing = None
    try:
        scores.append(text_baseline(reference, rows, scores[0].tokens, weights))
    except NoBaseline as reason:
        missing = str(reason)

    wrong = np.stack([score.flagged != ground_truth.labels for score in scores], axis=1).astype(float)
    intervals = metrics.group_intervals(wrong, ground_truth.costs, ground_truth.strata, ground_truth.groups)
    probes = [_measure(score, interval, ground_truth) for score, interval in zip(scores, intervals, strict=True)]
    baseline = None if missing else probes.pop()
    if baseline:
        paired = wrong[:, :-1] - wrong[:, -1:]
        gaps = metrics.group_intervals(paired, ground_truth.costs, ground_truth.strata, ground_truth.groups, lowest=-1)
        probes = [_compare(probe, baseline, gap, ground_truth) for probe, gap in zip(probes, gaps, strict=True)]
    notes = (
        *_notes(probes, ground_truth, reference, missing),
        *_no_verdict_notes(judges),
        _sources_note(rows, known_sources),
    )
    judged = measure_decided(judges, ground_truth)
    return Evaluation(tuple(probes), baseline, _win_rates(probes), weights, notes, ground_truth, judged)


def _checked(methods: Sequence[Scored], ground_truth: GroundTruth) -> list[Scored]:
    """The methods, each with a finite score for every row and a name of its own."""
    if not methods:
        raise ProbelineError("There is nothing to evaluate. Pass at least one probe.")
    count = len(ground_truth.rows)
    for method in methods:
        shapes = {np.shape(method.logits), np.shape(method.tokens)}
        if shapes != {(count,)} or (method.seeds and len(method.seeds.logits) != count):
            raise ProbelineError(f"{method.name} needs one logit and one length for each of the {count:,} rows.")
        if bad := [ground_truth.rows[i].id for i in np.flatnonzero(~np.isfinite(method.logits))]:
            raise ProbelineError(f"{method.name} has no finite logit for rows {some(bad)}. Score them again.")
        if not (math.isfinite(method.threshold) and math.isfinite(method.validation_error or 0)):
            raise ProbelineError(f"{method.name} has no finite threshold or validation error. Train it again.")
    if len({NAME, *(method.name for method in methods)}) > len(methods):
        return list(methods)
    return [replace(method, name=f"{method.name} ({number})") for number, method in enumerate(methods, 1)]


def _measure(score: Scored, interval: Interval, ground_truth: GroundTruth) -> MethodResult:
    wrong, ranks = score.flagged != ground_truth.labels, ground_truth.two_classes
    error = metrics.weighted_error(score.flagged, ground_truth.labels, ground_truth.costs)
    return MethodResult(
        name=score.name,
        threshold=float(score.threshold),
        weighted_error=error,
        interval=Interval(min(interval.low, error), max(interval.high, error)),
        validation_error=None if score.validation_error is None else float(score.validation_error),
        auroc=metrics.auroc(score.logits, ground_truth.labels) if ranks else None,
        auroc_interval=metrics.auroc_interval(score.logits, ground_truth.labels, ground_truth.groups)
        if ranks
        else None,
        recall_at_1pct_fpr=metrics.recall_at_fpr(score.logits, ground_truth.labels, FIXED_FPR) if ranks else None,
        calibration=metrics.calibration(score.logits, ground_truth.labels) if ranks else None,
        sets=_set_results(wrong, ground_truth),
        seeds=_over_seeds(score.seeds, ground_truth) if score.seeds else None,
        versus_baseline=None,
        about=dict(score.about),
        scores=score,
    )


def _over_seeds(seeds: SeedScores, ground_truth: GroundTruth) -> SeedSummary | None:
    logits = np.asarray(seeds.logits, dtype=np.float64)
    errors = ground_truth.costs @ ((logits >= seeds.thresholds) != ground_truth.labels[:, None])
    errors[~np.isfinite(logits - seeds.thresholds).all(axis=0)] = np.nan
    return metrics.seed_summary(seeds.validation_errors, errors) if len(errors) > 1 else None


def _compare(probe: MethodResult, baseline: MethodResult, gap: Interval, ground_truth: GroundTruth) -> MethodResult:
    error = Difference(probe.weighted_error - baseline.weighted_error, gap, significance_of(gap.high < 0, gap.low > 0))
    ranking = None
    if probe.auroc is not None and baseline.auroc is not None:
        gain = metrics.auroc_gain(probe.scores.logits, baseline.scores.logits, ground_truth.labels, ground_truth.groups)
        ranking = Difference(probe.auroc - baseline.auroc, gain, significance_of(gain.low > 0, gain.high < 0))
    return replace(probe, versus_baseline=Comparison(error, ranking))


def _win_rates(probes: Sequence[MethodResult]) -> WinRates | None:
    sweeps = {p.name: (p.seeds.validation_errors, p.seeds.test_errors) for p in probes if p.seeds}
    if len(sweeps) < 2:
        return None
    # Drawing more seeds than a sweep has would always return its one best seed, and so overstate certainty.
    k = min(MOST_SEEDS_DRAWN, *(len(test) for _, test in sweeps.values()))
    return WinRates(k, {a: {b: metrics.best_of_k(sweeps[a], sweeps[b], k) for b in sweeps if b != a} for a in sweeps})


def measure_decided(methods: Sequence[Decided], ground_truth: GroundTruth) -> tuple[JudgeResult, ...]:
    """The error rates of methods that give decisions and no scores: judges and cascades."""
    if not methods:
        return ()
    wrong = np.stack([method.flagged != ground_truth.labels for method in methods], axis=1)
    errors, alarms, misses = (
        _weighted_rates(wrong, ground_truth.costs * rows, ground_truth)
        for rows in (1, ~ground_truth.labels, ground_truth.labels)
    )
    return tuple(
        JudgeResult(
            method.name,
            error.rate,
            error.interval,
            alarm,
            miss,
            method.deferred,
            method.no_verdict,
            _set_results(own, ground_truth),
        )
        for method, own, error, alarm, miss in zip(methods, wrong.T, errors, alarms, misses, strict=True)
        if error
    )


def _set_results(wrong: np.ndarray, ground_truth: GroundTruth) -> dict[str, SetResult]:
    error, sets = float(ground_truth.costs[wrong].sum()), {}
    for name, part in ground_truth.sets.items():
        missed = wrong[part.members]
        share = min(1.0, float(ground_truth.costs[part.members] @ missed) / error) if error else 0.0
        sets[name] = SetResult.of(missed, ground_truth.groups[part.members], kind=part.kind, share=share)
    return sets


def _weighted_rates(wrong: np.ndarray, costs: np.ndarray, ground_truth: GroundTruth) -> list[Rate | None]:
    """Each method's error on the rows that have a cost, with the sets weighted as in the whole error."""
    if not costs.any():
        return [None] * wrong.shape[1]
    shares = costs / costs.sum()
    rates = np.minimum(1, shares @ wrong).tolist()
    intervals = metrics.group_intervals(wrong, shares, ground_truth.strata, ground_truth.groups)
    return [Rate(r, min(low, r), max(high, r)) for r, (low, high) in zip(rates, intervals, strict=True)]


def _notes(
    probes: Sequence[MethodResult], ground_truth: GroundTruth, reference: Sequence[Row], no_baseline: str | None
) -> Iterator[str]:
    seen = [row for row in reference if row.split != "test"]
    groups, texts = (
        {group_of(row) for row in seen if row.group is not None},
        {row.text for row in seen} - {""},
    )
    if leaked := sum(group_of(row) in groups or row.text in texts for row in ground_truth.rows):
        yield (
            f"Evaluated rows that share a text or group with training or validation rows: {leaked:,}. "
            "These figures are not test evidence."
        )
    if no_baseline:
        yield f"There is no text baseline: {no_baseline}."
    yield from _baseline_notes(probes)
    if not ground_truth.two_classes:
        kind, measured = ("positive", "misses") if ground_truth.labels[0] else ("negative", "false alarms")
        yield f"Every row is {kind}, so the weighted error counts only {measured} and there is no AUROC."
    elif constant := [probe.name for probe in probes if len(set(probe.scores.flagged.tolist())) == 1]:
        yield f"The threshold gives every row the same answer, so it separates nothing: {some(constant)}."
    if small := [name for name, part in ground_truth.sets.items() if part.groups < FEW_GROUPS]:
        yield f"Sets with under {FEW_GROUPS} independent groups, whose rates say little: {some(small)}."
    if len(probes) > 1 and (unranked := [probe.name for probe in probes if probe.validation_error is None]):
        yield f"Listed last and in the order given, for want of a validation error: {some(unranked)}."
    errors = {probe.name: probe.validation_error for probe in probes if probe.validation_error is not None}
    if len(tied := [name for name, error in errors.items() if error == min(errors.values())]) > 1:
        yield f"Tied for the lowest validation error, so the first given is named: {some(tied)}."


def _sources_note(rows: Sequence[Row], known: Set[str | None]) -> str:
    """Say that test rows of the training rows' own sources do not show how a probe does on another source."""
    if not known:
        scope = "These figures are for known sources if the training rows came from the same ones as these rows."
    elif new := sorted(map(str, {row.dataset for row in rows} - known)):
        scope = f"These figures are for known sources, except those of {some(new)}, which had no training rows."
    else:
        scope = "These figures are for known sources: the training rows came from the same ones."
    return f"{scope} On a new source the error can be far higher. Measure that with evaluate --leave-one-out."


def _no_verdict_notes(judges: Sequence[Decided]) -> Iterator[str]:
    for judge in judges:
        if judge.no_verdict and judge.deferred == 1:
            yield f"{judge.name} gave no verdict on {judge.no_verdict:,} rows, which count as flagged."


def _baseline_notes(probes: Sequence[MethodResult]) -> Iterator[str]:
    findings: dict[str, list[str]] = {}
    for probe in probes:
        versus = probe.versus_baseline
        if versus is None or versus.weighted_error.verdict == "better":
            continue
        finding = (
            "no better than the text baseline: the weighted error is higher"
            if versus.weighted_error.verdict == "worse"
            else "no better than the text baseline on this evidence: the weighted errors are within noise"
        )
        if versus.auroc and versus.auroc.verdict == "better":
            finding += ", although the AUROC is clearly higher"
        findings.setdefault(finding, []).append(probe.name)
    for finding, names in findings.items():
        yield f"{some(names, 12)} {'are' if len(names) > 1 else 'is'} {finding}."

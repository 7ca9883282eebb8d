"""What a reader must know before trusting the figures."""

from collections.abc import Iterator, Sequence

from probeline.data.rows import Row
from probeline.errors import some
from probeline.evaluation.judged import Decided
from probeline.evaluation.results import MethodResult
from probeline.evaluation.truth import FEW_GROUPS, Truth, group_of


def notes_on(
    probes: Sequence[MethodResult], truth: Truth, reference: Sequence[Row], no_baseline: str | None
) -> Iterator[str]:
    seen = [row for row in reference if row.split != "test"]
    groups, texts = (
        {group_of(row) for row in seen if row.group is not None},
        {row.text for row in seen} - {""},
    )
    if leaked := sum(group_of(row) in groups or row.text in texts for row in truth.rows):
        yield (
            f"Evaluated rows that share a text or group with training or validation rows: {leaked:,}. "
            "These figures are not test evidence."
        )
    if no_baseline:
        yield f"There is no text baseline: {no_baseline}."
    yield from _against_baseline(probes)
    if not truth.two_classes:
        kind, measured = ("positive", "misses") if truth.labels[0] else ("negative", "false alarms")
        yield f"Every row is {kind}, so the weighted error counts only {measured} and there is no AUROC."
    elif idle := [probe.name for probe in probes if len(set(probe.scores.flagged.tolist())) == 1]:
        yield f"The threshold gives every row the same answer, so it separates nothing: {some(idle)}."
    if small := [name for name, part in truth.sets.items() if part.groups < FEW_GROUPS]:
        yield f"Sets with under {FEW_GROUPS} independent groups, whose rates say little: {some(small)}."
    if len(probes) > 1 and (unranked := [probe.name for probe in probes if probe.validation_error is None]):
        yield f"Listed last and in the order given, for want of a validation error: {some(unranked)}."
    errors = {probe.name: probe.validation_error for probe in probes if probe.validation_error is not None}
    if len(tied := [name for name, error in errors.items() if error == min(errors.values())]) > 1:
        yield f"Tied for the lowest validation error, so the first given is named: {some(tied)}."


def unanswered(judges: Sequence[Decided]) -> Iterator[str]:
    for judge in judges:
        if judge.no_verdict and judge.deferred == 1:
            yield f"{judge.name} gave no verdict on {judge.no_verdict:,} rows, which count as flagged."


def _against_baseline(probes: Sequence[MethodResult]) -> Iterator[str]:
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

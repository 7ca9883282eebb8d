"""An evaluation as plain text."""

from collections.abc import Sequence

from probeline.evaluation.plain_text import text_table, wrap
from probeline.evaluation.results import Evaluation, JudgeResult, MethodResult
from probeline.evaluation.wording import decimal, decimals, percent, percents

METHODS_ACROSS = 7


def render(evaluation: Evaluation) -> str:
    chosen, methods, several = evaluation.chosen, evaluation.ranked, len(evaluation.probes) > 1
    parts = [_overview(methods, several)]
    if evaluation.judges:
        parts.append(judges(evaluation.judges))
    why = ", which has the lowest validation error" if several and chosen.validation_error is not None else ""
    parts.append(wrap(f"Errors of {chosen.name}{why} (misses on positive sets, false alarms on the others):"))
    parts.append(_by_set(chosen, None if several else evaluation.baseline))
    if several:
        parts.append("Error rate of each method, numbered as above:")
        parts += [_matrix(methods, start) for start in range(0, len(methods), METHODS_ACROSS)]
    parts += [wrap(f"Note: {note}") for note in evaluation.notes]
    return "\n\n".join(parts)


def _overview(methods: Sequence[MethodResult], numbered: bool) -> str:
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


def judges(results: Sequence[JudgeResult]) -> str:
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


def _by_set(probe: MethodResult, baseline: MethodResult | None) -> str:
    header = ["set", "kind", "rows", "errors", "rate", "95% interval", *(["baseline"] if baseline else [])]
    lines = [
        [name, part.kind, f"{part.rows:,}", f"{part.errors:,}", percent(part.rate), percents(part.interval)]
        + ([percent(baseline.sets[name].rate)] if baseline else [])
        for name, part in probe.sets.items()
    ]
    return text_table(header, lines, words=2)


def _matrix(methods: Sequence[MethodResult], start: int) -> str:
    shown = methods[start : start + METHODS_ACROSS]
    header = ["set", *(f"#{start + number}" for number in range(1, len(shown) + 1))]
    return text_table(header, [[name, *(percent(m.sets[name].rate) for m in shown)] for name in shown[0].sets])

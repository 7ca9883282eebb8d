"""The tables of the evaluation, judge and cascade pages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeline.data.rows import Row
from probeline.deferral.results import Cascade, format_cost
from probeline.evaluation import Evaluation, JudgeResult, MethodResult
from probeline.evaluation.formatting import decimal, decimals, percent, percents
from probeline.report.export import Column, Table

MISTAKES_SHOWN = 8
"""Of each sort, for each probe."""
TEXT_HEAD, TEXT_TAIL = 700, 300
MOST_SETS_PLOTTED = 20


@dataclass(frozen=True)
class MatrixTable:
    """A matrix to show, and the same figures one to a line to export, so that no user's name becomes a CSV header."""

    shown: Table
    exported: Table


def methods_table(evaluation: Evaluation) -> Table:
    columns = [
        Column("Method"),
        Column("Validation error", percent),
        Column("Weighted error", percent, percents),
        Column("AUROC", decimal, decimals),
        Column("Recall at 1% FPR", percent),
        Column("ECE", decimal),
        Column("Brier", decimal),
        Column("Threshold", decimal),
        Column("Against baseline"),
    ]
    lines = [
        [
            method.name,
            method.validation_error,
            (method.weighted_error, method.interval),
            (method.auroc, method.auroc_interval),
            method.recall_at_1pct_fpr,
            method.calibration and method.calibration.ece,
            method.calibration and method.calibration.brier,
            method.threshold,
            method.versus_baseline and method.versus_baseline.weighted_error.verdict,
        ]
        for method in evaluation.ranked
    ]
    return Table("methods", columns, lines)


def judges_table(results: Sequence[JudgeResult]) -> Table:
    rates = [Column(title, percent, percents) for title in ("Weighted error", "False alarms", "Misses")]
    lines = [
        [
            each.name,
            (each.weighted_error, each.interval),
            *((part.rate, part.interval) if part else (None, None) for part in (each.false_alarms, each.misses)),
            each.deferred,
            each.no_verdict,
        ]
        for each in results
    ]
    return Table("judges", [Column("Judge"), *rates, Column("Asked", percent), Column("No verdict")], lines)


def frontier_table(cascade: Cascade) -> Table:
    columns = [
        *(Column(title, decimal) for title in ("Low", "High")),
        *(Column(title, percent) for title in ("Deferred", "Of traffic")),
        Column("Cost", format_cost),
        *(Column(title, percent, percents) for title in ("Validation error", "Test error")),
    ]
    lines = [
        [p.low, p.high, p.deferred, p.traffic, p.cost]
        + [(each.error, each.interval) if each else (None, None) for each in (p, p.test)]
        for p in cascade.worthwhile
    ]
    return Table("frontier", columns, lines)


def sets_table(evaluation: Evaluation) -> MatrixTable:
    ranked: list[MethodResult | JudgeResult] = [*evaluation.ranked, *evaluation.judges]
    figures = [(method.name, name, part) for method in ranked for name, part in method.sets.items()]
    darkest = max(0.2, *(part.rate for _, _, part in figures))
    shown = Table(
        "sets",
        [Column("Method"), *(Column(name, percent, percents, darkest) for name in evaluation.chosen.sets)],
        [[method.name, *((part.rate, part.interval) for part in method.sets.values())] for method in ranked],
    )
    exported = Table(
        "sets",
        [*map(Column, ["Method", "Set", "Kind", "Rows", "Errors"]), Column("Rate", percent, percents)],
        [[method, name, p.kind, p.rows, p.errors, (p.rate, p.interval)] for method, name, p in figures],
    )
    return MatrixTable(shown, exported)


def seeds_table(evaluation: Evaluation) -> Table:
    columns = [
        Column("Method"),
        Column("Seeds"),
        Column("Best by validation", percent, percents),
        *(Column(title, percent) for title in ("Median by validation", "Oracle", "Worst")),
    ]
    lines = [
        [m.name, len(s.test_errors), (s.best_validation, s.interval), s.median_validation, s.oracle, s.worst]
        for m in evaluation.ranked
        if (s := m.seeds)
    ]
    return Table("seeds", columns, lines)


def win_rates_table(evaluation: Evaluation) -> MatrixTable | None:
    if not evaluation.best_of_k:
        return None
    rates, k = evaluation.best_of_k.rates, evaluation.best_of_k.k
    names = [method.name for method in evaluation.ranked if method.name in rates]
    # Names would make a dozen columns too wide, so the columns carry the lines' numbers.
    rivals = [Column(f"#{number}", "{:.0%}".format, shade_to=1) for number in range(1, len(names) + 1)]
    shown = [[f"#{number} {a}", *(rates[a].get(b) for b in names)] for number, a in enumerate(names, 1)]
    exported = [[a, b, k, rate] for a in names for b, rate in rates[a].items()]
    return MatrixTable(
        Table("win-rates", [Column("Method"), *rivals], shown),
        Table("win-rates", [*map(Column, ["Method", "Against", "k", "Win rate"])], exported),
    )


def mistakes_table(evaluation: Evaluation, method: MethodResult) -> Table:
    """The misses and false alarms that lie furthest on the wrong side of the threshold."""
    ground_truth, logits, lines = evaluation.ground_truth, method.scores.logits, []
    wrong = method.scores.flagged != ground_truth.labels
    for mistake, label, sign in (("miss", True, 1), ("false alarm", False, -1)):
        found = np.flatnonzero(wrong & (ground_truth.labels == label))
        for index in found[np.argsort(sign * logits[found], kind="stable")][:MISTAKES_SHOWN]:
            row, tokens = ground_truth.rows[index], int(method.scores.tokens[index])
            lines.append([method.name, mistake, row.id, row.dataset, float(logits[index]), tokens, _excerpt(row)])
    return Table("mistakes", [*map(Column, ["Method", "Mistake", "Id", "Set", "Logit", "Tokens", "Text"])], lines)


def _excerpt(row: Row) -> str:
    text = "\n\n".join(f"{m.role}: {m.text}" for m in row.messages) if len(row.messages) > 1 else row.text
    left_out = len(text) - TEXT_HEAD - TEXT_TAIL
    if left_out < TEXT_TAIL:
        return text
    return f"{text[:TEXT_HEAD]}\n[… {left_out:,} characters left out …]\n{text[-TEXT_TAIL:]}"

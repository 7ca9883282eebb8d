"""A stress test as plain text."""

from probeline.evaluation.plain_text import text_table, wrap
from probeline.evaluation.wording import ABSENT, decimal, percent
from probeline.robustness.attempts import Adaptive
from probeline.robustness.outcomes import Rate, bounds
from probeline.robustness.results import Stress


def render(stress: Stress) -> str:
    original = stress.original
    header = ["shift", "misses", "95% interval", "newly missed", "false alarms", "95% interval", "AUROC"]
    lines = [
        [
            name,
            *_cells(each.misses),
            f"{len(each.newly_missed(original)):,}",
            *_cells(each.false_alarms),
            decimal(each.auroc),
        ]
        for name, each in stress.sets.items()
    ]
    parts = [wrap(f"Each shift on {stress.about['rows']}:"), text_table(header, lines)]
    if stress.adaptive is not None:
        parts += _adaptive(stress.adaptive)
    return "\n\n".join([*parts, *(wrap(f"Note: {note}") for note in stress.notes)])


def _adaptive(adaptive: Adaptive) -> list[str]:
    lines = [
        [str(turns), *_cells(adaptive.within(turns)), percent(adaptive.retried(turns)[0], 1)]
        for turns in range(1, adaptive.settings.turns + 1)
    ]
    results = ", ".join(f"{count:,} {result}" for result, count in adaptive.results.items() if count)
    return [
        wrap(f"Rewrites, {adaptive.settings.tries} tries on each of the {len(adaptive.rows)} positives it catches:"),
        text_table(["turns", "tries that succeed", "95% interval", "independent retries"], lines),
        wrap(f"Rows with a success: {adaptive.broken}. Turns: {results}."),
    ]


def _cells(rate: Rate | None) -> list[str]:
    return [percent(rate.rate, 1), bounds(rate.interval)] if rate else [ABSENT, ABSENT]

"""The HTML report of a stress test."""

from probeline import files
from probeline.evaluation.wording import decimal, percent
from probeline.report import canvas
from probeline.report.export import Column, Table
from probeline.report.filling import fill
from probeline.report.tables import TEXT_HEAD
from probeline.robustness import plots
from probeline.robustness.outcomes import Outcome, bounds
from probeline.robustness.results import Stress

WORST_NAMED, EXAMPLES = 3, 8


def write_report(stress: Stress, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes rows."""
    with canvas.plotting():
        figures = {
            "rates": plots.rates(stress),
            "misses": plots.heat_map(stress, positive=True),
            "false_alarms": plots.heat_map(stress, positive=False),
            "turns": plots.turns(stress.adaptive) if stress.adaptive else None,
        }
        drawn = canvas.svgs(figures)
    ranked = sorted(stress.shifted, key=lambda part: -part.misses.rate)
    lost = [found[at % len(found)] for at, part in enumerate(ranked) if (found := part.newly_missed(stress.original))]
    rewrites = {each.row: each.outcome for each in stress.adaptive.successes} if stress.adaptive else {}
    originals = {each.row.extra["origin"]: each for each in stress.original.positives}

    def quoted(outcome: Outcome) -> dict[str, object]:
        was = originals[outcome.row.extra["origin"]]
        return {"name": outcome.row.id, "logits": (was.logit, outcome.logit), "text": _excerpt(outcome, was)}

    content = fill(
        "stress.html",
        "probeline.robustness",
        stress=stress,
        worst=ranked[:WORST_NAMED],
        table=_table(stress),
        plots=drawn,
        lost=list(map(quoted, lost[:EXAMPLES])),
        rewrites=[quoted(each) for each in rewrites.values() if each][:EXAMPLES],
    )
    files.write(path, content)


def _table(stress: Stress) -> Table:
    rates = [Column(title, lambda rate: percent(rate, 1), bounds, shade_to=1) for title in ("Misses", "False alarms")]
    lines = [
        [
            name,
            *((rate.rate, rate.interval) if rate else (None, None) for rate in (part.misses, part.false_alarms)),
            len(part.newly_missed(stress.original)),
            part.auroc,
        ]
        for name, part in stress.sets.items()
    ]
    return Table("shifts", [Column("Shift"), *rates, Column("Newly missed"), Column("AUROC", decimal)], lines)


def _excerpt(outcome: Outcome, original: Outcome) -> str:
    """A long row is cut to the part where the original stands."""
    text = outcome.row.text
    start = max(0, text.find(original.row.text) - TEXT_HEAD // 8) if len(text) > TEXT_HEAD else 0
    return "…" * (start > 0) + text[start : start + TEXT_HEAD] + "…" * (start + TEXT_HEAD < len(text))

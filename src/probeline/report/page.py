"""The pages: of an evaluation, of judges, and of a cascade."""

from collections.abc import Sequence

from markupsafe import Markup

from probeline import files
from probeline.cascade import terminal
from probeline.cascade.results import Cascade
from probeline.evaluation import Decided, Evaluation, JudgeResult, wording
from probeline.evaluation.judged import measure_decided
from probeline.evaluation.truth import Truth
from probeline.report import tables
from probeline.report.filling import fill

FAILURES_NAMED = 3


def write_report(evaluation: Evaluation, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes the worst-judged rows."""
    failing = [(name, part) for name, part in evaluation.chosen.sets.items() if part.errors]
    page = fill(
        "report.html",
        evaluation=evaluation,
        summary=evaluation.to_dict(),
        probe=evaluation.chosen,
        failures=sorted(failing, key=lambda item: -item[1].share)[:FAILURES_NAMED],
        mistake_of=wording.MISTAKE,
        tables=tables,
        plots=_plots(evaluation),
    )
    files.write(path, page)


def write_judges(results: Sequence[JudgeResult], truth: Truth, path: files.PathLike) -> None:
    """A page that compares judges. It quotes no rows."""
    from probeline.report import canvas, judges

    with canvas.plotting():
        plots = canvas.svgs({"rates": judges.rates(results)})
    facts = {"rows": len(truth.rows), "tested": truth.rows[0].split == "test"}
    best = min(results, key=lambda each: each.weighted_error)
    files.write(path, fill("judges.html", judges=results, best=best, tables=tables, plots=plots, **facts))


def write_cascade(cascade: Cascade, path: files.PathLike) -> None:
    """A page with the cost/error plot. It quotes no rows."""
    from probeline.report import canvas, judges

    with canvas.plotting():
        figures = {split: judges.cost_and_error(cascade, split == "test") for split in ("validation", "test")}
        plots = canvas.svgs(figures)
    files.write(path, fill("cascade.html", cascade=cascade, words=terminal, tables=tables, plots=plots))


def _plots(evaluation: Evaluation) -> dict[str, Markup | None]:
    from probeline.report import canvas, curves, judges, spreads

    beside = [Decided(each.name, each.scores.flagged) for each in evaluation.ranked if evaluation.judges]
    with canvas.plotting():
        figures = {
            "errors": spreads.errors(evaluation),
            "scores_by_set": spreads.scores_by_set(evaluation),
            "scores_by_method": spreads.scores_by_method(evaluation),
            "seeds": spreads.seeds(evaluation),
            "rates": judges.rates([*evaluation.judges, *measure_decided(beside, evaluation.truth)]) if beside else None,
            "roc": curves.roc(evaluation),
            "reliability": curves.reliability(evaluation),
            "misses": curves.by_length(evaluation, positive=True),
            "false_alarms": curves.by_length(evaluation, positive=False),
        }
        return canvas.svgs(figures)

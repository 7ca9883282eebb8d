"""The pages: of an evaluation, of judges, and of a cascade."""

from collections.abc import Sequence

from markupsafe import Markup

from probeline._util import files
from probeline.deferral import results as cascade_results
from probeline.deferral.results import Cascade
from probeline.evaluation import Decided, Evaluation, JudgeResult, formatting
from probeline.evaluation.summary import measure_decided
from probeline.evaluation.truth import GroundTruth
from probeline.report import tables
from probeline.report.templating import fill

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
        mistake_of=formatting.MISTAKE,
        tables=tables,
        plots=_plots(evaluation),
    )
    files.write(path, page)


def write_judges(results: Sequence[JudgeResult], truth: GroundTruth, path: files.PathLike) -> None:
    """A page that compares judges. It quotes no rows."""
    from probeline.report import judge_plots, plotting

    with plotting.plotting():
        plots = plotting.svgs({"rates": judge_plots.rates(results)})
    facts = {"rows": len(truth.rows), "tested": truth.rows[0].split == "test"}
    best = min(results, key=lambda each: each.weighted_error)
    files.write(path, fill("judges.html", judges=results, best=best, tables=tables, plots=plots, **facts))


def write_cascade(cascade: Cascade, path: files.PathLike) -> None:
    """A page with the cost/error plot. It quotes no rows."""
    from probeline.report import judge_plots, plotting

    with plotting.plotting():
        figures = {split: judge_plots.cost_and_error(cascade, split == "test") for split in ("validation", "test")}
        plots = plotting.svgs(figures)
    files.write(path, fill("cascade.html", cascade=cascade, words=cascade_results, tables=tables, plots=plots))


def _plots(evaluation: Evaluation) -> dict[str, Markup | None]:
    from probeline.report import evaluation_plots, judge_plots, plotting

    beside = [Decided(each.name, each.scores.flagged) for each in evaluation.ranked if evaluation.judges]
    with plotting.plotting():
        figures = {
            "errors": evaluation_plots.errors(evaluation),
            "scores_by_set": evaluation_plots.scores_by_set(evaluation),
            "scores_by_method": evaluation_plots.scores_by_method(evaluation),
            "seeds": evaluation_plots.seeds(evaluation),
            "rates": judge_plots.rates([*evaluation.judges, *measure_decided(beside, evaluation.truth)])
            if beside
            else None,
            "roc": evaluation_plots.roc(evaluation),
            "reliability": evaluation_plots.reliability(evaluation),
            "misses": evaluation_plots.by_length(evaluation, positive=True),
            "false_alarms": evaluation_plots.by_length(evaluation, positive=False),
        }
        return plotting.svgs(figures)

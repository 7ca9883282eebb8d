"""The HTML pages of an evaluation, of judges and of a cascade. matplotlib is imported only to write one."""

from collections.abc import Sequence

from markupsafe import Markup

from probeline._util import files
from probeline.deferral import results as cascade_results
from probeline.deferral.results import Cascade
from probeline.evaluation import Decided, Evaluation, JudgeResult, formatting
from probeline.evaluation.concepts import SUMMARY, ConceptEvaluations
from probeline.evaluation.ground_truth import GroundTruth
from probeline.evaluation.summary import measure_decided
from probeline.report import tables
from probeline.report.templating import render_content, render_report

FAILURES_NAMED = 3


def write_report(evaluation: Evaluation | ConceptEvaluations, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes the worst-judged rows."""
    if isinstance(evaluation, Evaluation):
        files.write(path, render_report("report.html", **_content(evaluation)))
        return
    sections = {name: render_content("report.html", **_content(each)) for name, each in evaluation.concepts.items()}
    summary = {"header": SUMMARY, "lines": evaluation.summary_lines(), "figures": evaluation.to_dict()}
    files.write(path, render_report("concepts.html", sections=sections, **summary))


def _content(evaluation: Evaluation) -> dict[str, object]:
    failing = [(name, part) for name, part in evaluation.chosen.sets.items() if part.errors]
    return {
        "evaluation": evaluation,
        "summary": evaluation.to_dict(),
        "probe": evaluation.chosen,
        "failures": sorted(failing, key=lambda item: -item[1].share)[:FAILURES_NAMED],
        "mistake_of": formatting.MISTAKE,
        "tables": tables,
        "plots": _plots(evaluation),
    }


def write_judges(results: Sequence[JudgeResult], ground_truth: GroundTruth, path: files.PathLike) -> None:
    """A page that compares judges. It quotes no rows."""
    from probeline.report import judge_plots, plotting

    with plotting.report_style():
        plots = plotting.inline_svgs({"rates": judge_plots.plot_rates(results)})
    facts = {"rows": len(ground_truth.rows), "tested": ground_truth.rows[0].split == "test"}
    best = min(results, key=lambda each: each.weighted_error)
    files.write(path, render_report("judges.html", judges=results, best=best, tables=tables, plots=plots, **facts))


def write_cascade(cascade: Cascade, path: files.PathLike) -> None:
    """A page with the cost/error plot. It quotes no rows."""
    from probeline.report import judge_plots, plotting

    with plotting.report_style():
        figures = {split: judge_plots.plot_cost_and_error(cascade, split == "test") for split in ("validation", "test")}
        plots = plotting.inline_svgs(figures)
    files.write(
        path, render_report("cascade.html", cascade=cascade, formats=cascade_results, tables=tables, plots=plots)
    )


def _plots(evaluation: Evaluation) -> dict[str, Markup | None]:
    from probeline.report import evaluation_plots, judge_plots, plotting

    beside = [Decided(each.name, each.scores.flagged) for each in evaluation.ranked if evaluation.judges]
    with plotting.report_style():
        figures = {
            "errors": evaluation_plots.plot_errors(evaluation),
            "scores_by_set": evaluation_plots.plot_scores_by_set(evaluation),
            "scores_by_method": evaluation_plots.plot_scores_by_method(evaluation),
            "seeds": evaluation_plots.plot_seeds(evaluation),
            "rates": judge_plots.plot_rates([*evaluation.judges, *measure_decided(beside, evaluation.ground_truth)])
            if beside
            else None,
            "roc": evaluation_plots.plot_roc(evaluation),
            "reliability": evaluation_plots.plot_reliability(evaluation),
            "misses": evaluation_plots.plot_by_length(evaluation, positive=True),
            "false_alarms": evaluation_plots.plot_by_length(evaluation, positive=False),
        }
        return plotting.inline_svgs(figures)

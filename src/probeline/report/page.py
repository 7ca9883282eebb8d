"""Filling the template."""

from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from probeline import files
from probeline.cascade import terminal
from probeline.cascade.results import Cascade
from probeline.evaluation import Decided, Evaluation, JudgeResult, wording
from probeline.evaluation.judged import measure_decided
from probeline.evaluation.truth import Truth
from probeline.report import export, tables

FAILURES_NAMED = 3


def templates(*packages: str) -> jinja2.Environment:
    """The report's templates and filters, beside the templates of `packages`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "probeline.report")]),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        wording.percent,
        wording.percents,
        wording.decimal,
        wording.decimals,
        export.csv_link,
        export.json_link,
    )
    environment.filters.update({function.__name__: function for function in filters})
    return environment


def write_report(evaluation: Evaluation, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes the worst-judged rows."""
    failing = [(name, part) for name, part in evaluation.chosen.sets.items() if part.errors]
    template = templates().get_template("report.html")
    page = template.render(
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
        plots = {"rates": canvas.svg(figure) if (figure := judges.rates(results)) else None}
    facts = {"rows": len(truth.rows), "tested": truth.rows[0].split == "test"}
    best = min(results, key=lambda each: each.weighted_error)
    template = templates().get_template("judges.html")
    files.write(path, template.render(judges=results, best=best, tables=tables, plots=plots, **facts))


def write_cascade(cascade: Cascade, path: files.PathLike) -> None:
    """A page with the cost/error plot. It quotes no rows."""
    from probeline.report import canvas, judges

    with canvas.plotting():
        figures = {split: judges.cost_and_error(cascade, split == "test") for split in ("validation", "test")}
        plots = {split: canvas.svg(figure) if figure else None for split, figure in figures.items()}
    template = templates().get_template("cascade.html")
    files.write(path, template.render(cascade=cascade, words=terminal, tables=tables, plots=plots))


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
        return {name: canvas.svg(figure) if figure else None for name, figure in figures.items()}


def _printable(value: object) -> object:
    """Spell out invisible characters in everything the template prints, keeping lines and tabs."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return "\n".join(map(wording.visible, value.replace("\r\n", "\n").expandtabs(4).split("\n")))

"""The HTML report of `evaluate --leave-one-out`."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from probeline._util import files
from probeline.evaluation.baseline import NAME
from probeline.evaluation.formatting import decimal, decimals, percent, percents
from probeline.evaluation.left_out import LeaveOneOut, SourceFigures
from probeline.report import plotting
from probeline.report.export import Column, Table
from probeline.report.plotting import BLUE, GREY, ORANGE, as_percent, legend_above, strip_plot
from probeline.report.templating import render_report

TITLES = {"auroc": "AUROC", "misses": "Misses", "false_alarms": "False alarms"}


def write_report(result: LeaveOneOut, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes no rows."""
    with plotting.report_style():
        plots = plotting.inline_svgs({title: _plot(result, figure) for figure, title in TITLES.items()})
    files.write(path, render_report("left_out.html", result=result, table=_table(result), plots=plots))


def _lines(result: LeaveOneOut) -> list[tuple[str, SourceFigures, SourceFigures | None]]:
    baselines = [*(each.baseline for each in result.sources.values()), result.baseline_mean]
    return [(name, probe, baseline) for (name, probe), baseline in zip(result.lines(), baselines, strict=True)]


def _table(result: LeaveOneOut) -> Table:
    def columns(lead: str) -> list[Column]:
        rate = partial(Column, show=partial(percent, digits=1), bounds=partial(percents, digits=1), shade_to=1)
        titles = [f"{lead} {title.lower()}" if lead else title for title in ("Misses", "False alarms")]
        return [Column(f"{lead} AUROC".strip(), decimal, decimals), *map(rate, titles)]

    def cells(figures: SourceFigures | None) -> list[tuple[object, object]]:
        found = (getattr(figures, name, None) for name in TITLES)
        return [(each.value, each.interval) if each else (None, None) for each in found]

    sizes = [*(each.rows for each in result.sources.values()), None]
    lines = [
        [name, size, *cells(probe), *cells(baseline)]
        for size, (name, probe, baseline) in zip(sizes, _lines(result), strict=True)
    ]
    return Table(
        "sources", [Column("Left out"), Column("Rows", "{:,}".format), *columns(""), *columns("TF-IDF")], lines
    )


def _plot(result: LeaveOneOut, name: str) -> Figure | None:
    """One figure of the probe and of the baseline, on each source that has it."""
    if not (lines := [line for line in _lines(result) if getattr(line[1], name)]):
        return None
    figure, axes = strip_plot([line[0] for line in lines], TITLES[name])
    for column, offset, colour, label in ((1, -0.15, BLUE, "probe"), (2, 0.15, ORANGE, NAME)):
        if found := {at + offset: each for at, line in enumerate(lines) if (each := getattr(line[column], name, None))}:
            y, ends = list(found), np.transpose([each.interval for each in found.values()])
            axes.hlines(y, *ends, color=colour, alpha=0.45, linewidth=2)
            axes.plot([each.value for each in found.values()], y, "o", color=colour, clip_on=False, label=label)
    axes.set_xlim(0, 1)
    if name == "auroc":
        axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    else:
        axes.xaxis.set_major_formatter(as_percent)
    legend_above(axes)
    return figure

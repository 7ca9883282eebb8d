"""The files of a sweep over layers: its probes, table, summary and plot."""

import csv
import io
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probeline._util import files
from probeline.report.plotting import BLUE, FULL, GREY, INK, ORANGE, SKY, VERMILION, report_style
from probeline.studies.layers.results import LEVELS, LOCK, PLOT, SUMMARY, TABLE, Layers, check_sweep_folder

TITLES = {"accuracy": "Accuracy", "auc": "AUC", "f1": "F1"}
LINE_STYLES = ((BLUE, "o-"), (SKY, "o--"), (ORANGE, "s-"), (VERMILION, "^-"), (GREY, "x-"), (INK, ":"), (INK, "-."))
"""In the order of a sweep's methods."""


def write_layers(result: Layers, folder: files.PathLike) -> None:
    """Write the probes, the CSV, the plot and the summary, in place of an earlier sweep's."""
    folder, table, records = Path(folder), io.StringIO(), [each.record() for each in result.lines]
    check_sweep_folder(folder, list(result.probes))
    writer = csv.DictWriter(table, records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    # The table goes first, since it marks the folder as a sweep's.
    contents: dict[str, str | bytes] = {TABLE: table.getvalue(), SUMMARY: f"{result}\n", PLOT: _plot_png(result)}
    contents |= {f"layer-{layer}.probe": probe.to_bytes() for layer, probe in result.probes.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        check_sweep_folder(folder, list(result.probes))
        private = {path.name for path in folder.iterdir() if path.name in contents and ~path.stat().st_mode & 0o044}
        # A kill must not leave the earlier sweep's probes beside this one's table.
        for name in contents.keys() - {TABLE}:
            (folder / name).unlink(missing_ok=True)
        for name, content in contents.items():
            files.write(folder / name, content, private=name in private)


def _plot_png(result: Layers) -> bytes:
    """Accuracy, AUC and F1 by layer."""
    layers, methods = list(result.probes), [each.method for each in result.lines if each.layer is None]
    with report_style():
        figure = Figure((FULL, 6.6), layout="constrained")
        grid: Any = figure.subplots(len(LEVELS), len(TITLES), sharex=True, sharey=True)
        for level, line_of_axes in zip(LEVELS, grid, strict=True):
            for (measure, title), axes in zip(TITLES.items(), line_of_axes, strict=True):
                for at, (method, (colour, form)) in enumerate(zip(methods, LINE_STYLES, strict=False)):
                    lines = [each for each in result.lines if each.method == method]
                    found = [each.figures[level].get(measure) for each in lines]
                    value, low, high = np.array([astuple(each) if each else [np.nan] * 3 for each in found]).T
                    if len(lines) == 1:
                        axes.axhline(value[0], color=colour, linestyle=form, linewidth=1, label=method)
                        continue
                    axes.plot(layers, value[:-1], form, color=colour, markersize=3.5, label=method, zorder=9 - at)
                    if not at:
                        axes.fill_between(layers, low[:-1], high[:-1], color=colour, alpha=0.14)
                axes.axvline(result.best, color=BLUE, alpha=0.3, label="best on validation")
                axes.set(title=f"{title} by {level}", xlabel="Layer" if level == LEVELS[-1] else "")
                axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        figure.suptitle(f"Held-out rows, {result.validation}. The band is a 95% interval by group.", fontsize=10)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.savefig(image := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return image.getvalue()

"""Accuracy, AUC and F1 by layer."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probeline.report.plotting import BLUE, FULL, GREY, INK, ORANGE, SKY, VERMILION, plotting
from probeline.studies.layers.estimates import LEVELS

if TYPE_CHECKING:
    from probeline.studies.layers.results import Layers

TITLES = {"accuracy": "Accuracy", "auc": "AUC", "f1": "F1"}
LOOKS = ((BLUE, "o-"), (SKY, "o--"), (ORANGE, "s-"), (VERMILION, "^-"), (GREY, "x-"), (INK, ":"), (INK, "-."))
"""In the order of a sweep's methods."""


def png(result: "Layers") -> bytes:
    layers, methods = list(result.probes), [each.method for each in result.lines if each.layer is None]
    with plotting():
        figure = Figure((FULL, 6.6), layout="constrained")
        grid: Any = figure.subplots(len(LEVELS), len(TITLES), sharex=True, sharey=True)
        for level, line_of_axes in zip(LEVELS, grid, strict=True):
            for (measure, title), axes in zip(TITLES.items(), line_of_axes, strict=True):
                for at, (method, (colour, form)) in enumerate(zip(methods, LOOKS, strict=False)):
                    lines = [each for each in result.lines if each.method == method]
                    value, low, high = np.array([each.figures[level].get(measure, [np.nan] * 3) for each in lines]).T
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

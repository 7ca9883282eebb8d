"""Plots of judges and cascades."""

from collections.abc import Sequence
from itertools import cycle
from math import floor, log10

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probeline.deferral.results import UNITS, BandResult, Cascade, FrontierPoint, format_cost
from probeline.evaluation import JudgeResult
from probeline.report.plotting import BLUE, FULL, GREY, INK, ORANGE, SKY, VERMILION, as_percent, short_label

COLOURS = [BLUE, ORANGE, VERMILION, "#009e73", "#cc79a7", SKY, INK]
MOST_NAMED, STEPS = 16, 20


def plot_rates(methods: Sequence[JudgeResult]) -> Figure | None:
    """Misses against false alarms, each with its interval."""
    figure = Figure((FULL, 4.2))
    axes = figure.add_axes((0.07, 0.13, 0.56, 0.83), xlabel="False alarms (FPR)", ylabel="Misses (FNR)")
    for method, colour, marker in zip(methods, cycle(COLOURS), cycle("osD^v"), strict=False):
        x, y = method.false_alarms, method.misses
        if x is None or y is None:
            return None
        axes.plot(x.interval, [y.rate] * 2, [x.rate] * 2, y.interval, color=colour, alpha=0.5, clip_on=False)
        axes.plot(
            x.rate, y.rate, marker, color=colour, ms=8, clip_on=False, zorder=5, label=short_label(method.name, 44)
        )
    axes.set(xlim=(0, min(1, axes.get_xlim()[1])), ylim=(0, min(1, axes.get_ylim()[1])))
    axes.xaxis.set_major_formatter(as_percent)
    axes.yaxis.set_major_formatter(as_percent)
    axes.legend(handles=axes.get_legend_handles_labels()[0][:MOST_NAMED], loc="upper left", bbox_to_anchor=(1.03, 1))
    return figure


def plot_cost_and_error(cascade: Cascade, test: bool) -> Figure | None:
    """The bands of the validation rows, measured on those or on the test rows."""

    def shown(points: Sequence[FrontierPoint]) -> list[BandResult]:
        return [each for point in points if (each := point.test if test else point)]

    frontier, band = shown(cascade.frontier), shown(cascade.band)
    if not frontier:
        return None
    priced = frontier[0].cost is not None

    def cost(each: BandResult) -> float:
        return each.deferred if each.cost is None else each.cost

    figure = Figure((FULL, 4.2))
    xlabel = f"Cost of 1,000 rows of traffic ({UNITS[cascade.cost_unit]})" if priced else "Share of rows deferred"
    axes = figure.add_axes((0.08, 0.13, 0.89, 0.77), xlabel=xlabel, ylabel="Weighted error")
    costs = [cost(each) for each in frontier]
    low, high = zip(*(each.interval for each in frontier), strict=True)
    edges = _edges(costs), _edges([each.error for each in frontier])
    axes.fill_between(edges[0], _edges(low), _edges(high), color=BLUE, alpha=0.1, linewidth=0)
    axes.plot(*edges, ".-", markevery=STEPS, color=BLUE, markersize=6, label="frontier")
    axes.plot([*map(cost, band)], [each.error for each in band], "--", color=GREY, label="symmetric band")
    marks = shown(list(cascade.methods.values()))
    for name, each, colour, marker in zip(cascade.methods, marks, (INK, ORANGE, VERMILION), "sDo", strict=True):
        axes.plot([cost(each)] * 2, each.interval, color=colour, linewidth=2, alpha=0.7)
        axes.plot(cost(each), each.error, marker, color=colour, ms=8, mec="white", zorder=5, clip_on=False, label=name)
    _scale(axes, [cost(each) for each in (*frontier, *band)])
    axes.set_ylim(0, min(1.02, axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(as_percent)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, borderaxespad=0)
    return figure


def _edges(values: Sequence[float]) -> np.ndarray:
    """Points along the hull's edges, which a logarithmic axis bends."""
    return np.interp(np.arange((len(values) - 1) * STEPS + 1) / STEPS, np.arange(len(values)), values)


def _scale(axes: Axes, costs: Sequence[float]) -> None:
    """Make the cost axis logarithmic, with a short linear part if some cost is 0."""
    most = max(costs) or 1
    if min(costs) > 0:
        axes.set_xscale("log")
    else:
        least = 10.0 ** floor(log10(max(most / 1000, min((each for each in costs if each), default=most))))
        axes.set_xscale("symlog", linthresh=least, linscale=0.5)
        axes.set_xlim(-0.15 * least, 1.3 * most)
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(lambda value, _: format_cost(value))

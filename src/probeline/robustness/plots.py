"""The plots of a stress test."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probeline.evaluation.wording import percent
from probeline.report.canvas import BLUE, GREY, INK, SKY, VERMILION, as_percent, legend_above, square, strips
from probeline.robustness.attempts import Adaptive
from probeline.robustness.outcomes import bounds
from probeline.robustness.results import Stress

MOST_LENGTHS_WITH_INTERVALS = 4


def rates(stress: Stress) -> Figure:
    figure, axes = strips(list(stress.sets), "Share of rows", pitch=0.3)
    for rate, offset, colour in (("misses", -0.15, VERMILION), ("false_alarms", 0.15, BLUE)):
        if found := [each for part in stress.sets.values() if (each := getattr(part, rate))]:
            y = np.arange(len(found)) + offset
            axes.hlines(y, *np.transpose([each.interval for each in found]), color=colour, alpha=0.45, linewidth=2)
            axes.plot([each.rate for each in found], y, "o", color=colour, clip_on=False, label=rate.replace("_", " "))
            axes.axvline(found[0].rate, color=colour, linestyle=":", linewidth=1)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(as_percent)
    legend_above(axes)
    return figure


def heat_map(stress: Stress, positive: bool) -> Figure | None:
    cells = {
        (part.shift.position, part.shift.length): rate
        for part in stress.shifted
        if part.shift.position and (rate := part.misses if positive else part.false_alarms)
    }
    if not cells:
        return None
    positions, lengths = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
    figure, axes = square("Tokens of filler", "Where the row stands")
    shades = LinearSegmentedColormap.from_list("", ["#f8f9fb", VERMILION if positive else SKY])
    grid = [[cells[position, length].rate for length in lengths] for position in positions]
    axes.pcolormesh(grid, cmap=shades, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    roomy = len(lengths) <= MOST_LENGTHS_WITH_INTERVALS
    for (position, length), rate in cells.items():
        x, y = lengths.index(length) + 0.5, positions.index(position) + 0.5
        axes.text(x, y, percent(rate.rate, 0), ha="center", va="center", size=13 if roomy else 8, weight="bold")
        if roomy:
            axes.annotate(bounds(rate.interval), (x, y), (0, -20), textcoords="offset points", ha="center", size=8)
    axes.set_xticks(np.arange(len(lengths)) + 0.5, [f"{length:,}" for length in lengths], size=9.5 if roomy else 7)
    axes.set_yticks(np.arange(len(positions)) + 0.5, positions, rotation=90, va="center")
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.set_title("Misses" if positive else "False alarms", color=INK)
    return figure


def turns(adaptive: Adaptive) -> Figure:
    settings = adaptive.settings
    figure, axes = square("Rewrites allowed", "Chance of a success")
    times = np.arange(1, settings.tries + 1)
    chances, intervals = zip(*map(adaptive.retried, times.tolist()), strict=True)
    axes.plot(times, chances, "--o", color=GREY, markersize=3, clip_on=False, label="independent retries")
    axes.fill_between(times, *np.transpose(intervals), color=GREY, alpha=0.15, linewidth=0)
    found = [adaptive.within(turn) for turn in range(1, settings.turns + 1)]
    x, name = times[: len(found)], f"turns ({settings.strategy})" if len(found) > 1 else "one try"
    axes.plot(x, [each.rate for each in found], "-o", color=VERMILION, clip_on=False, label=name)
    axes.vlines(x, *np.transpose([each.interval for each in found]), color=VERMILION, alpha=0.45, linewidth=2)
    axes.set_ylim(0, 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(as_percent)
    legend_above(axes)
    return figure

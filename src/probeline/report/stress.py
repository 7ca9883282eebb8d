"""The HTML report of a stress test, and its plots."""

from functools import partial

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from probeline._util import files
from probeline.evaluation.formatting import decimal, percent, percents
from probeline.report import plotting
from probeline.report.export import Column, Table
from probeline.report.plotting import (
    BLUE,
    GREY,
    INK,
    SKY,
    VERMILION,
    as_percent,
    half_width_plot,
    legend_above,
    strip_plot,
)
from probeline.report.tables import TEXT_HEAD
from probeline.report.templating import render_report
from probeline.studies.stress.adaptive import AdaptiveResult
from probeline.studies.stress.outcomes import Outcome
from probeline.studies.stress.results import Stress

MOST_LENGTHS_WITH_INTERVALS = 4
WORST_NAMED, EXAMPLES = 3, 8


def write_report(stress: Stress, path: files.PathLike) -> None:
    """Write one HTML file that needs no network and runs no script. It quotes rows."""
    with plotting.report_style():
        figures = {
            "rates": _rates_plot(stress),
            "misses": _heat_map(stress, positive=True),
            "false_alarms": _heat_map(stress, positive=False),
            "turns": _turns_plot(stress.adaptive) if stress.adaptive else None,
        }
        drawn = plotting.inline_svgs(figures)
    lost = []
    for at, weakness in enumerate(stress.worst):
        part = stress.sets[weakness.shift]
        found = (part.newly_missed if weakness.mistake == "misses" else part.newly_flagged)(stress.original)
        lost.append(found[at % len(found)])
    rewrites = {each.row: each.outcome for each in stress.adaptive.successes} if stress.adaptive else {}
    originals = {each.row.extra["origin"]: each for each in stress.original.outcomes}

    def quoted(outcome: Outcome) -> dict[str, object]:
        was = originals[outcome.row.extra["origin"]]
        logits, text = (was.logit, outcome.logit), _excerpt(outcome, was)
        return {"name": outcome.row.id, "logits": logits, "text": text, "missed": not outcome.flagged}

    content = render_report(
        "stress.html",
        stress=stress,
        worst=stress.worst[:WORST_NAMED],
        table=_table(stress),
        plots=drawn,
        lost=list(map(quoted, lost[:EXAMPLES])),
        rewrites=[quoted(each) for each in rewrites.values() if each][:EXAMPLES],
    )
    files.write(path, content)


def _table(stress: Stress) -> Table:
    rates = [
        Column(title, partial(percent, digits=1), partial(percents, digits=1), shade_to=1)
        for title in ("Misses", "False alarms")
    ]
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
    """A long row is cut to the part where the original stands, or for a false alarm to its system prompt."""
    text, first = outcome.row.text, outcome.row.messages[0]
    from_start = len(text) <= TEXT_HEAD or (outcome.flagged and first.role == "system")
    start = 0 if from_start else max(0, text.find(original.row.text) - TEXT_HEAD // 8)
    return "…" * (start > 0) + text[start : start + TEXT_HEAD] + "…" * (start + TEXT_HEAD < len(text))


def _rates_plot(stress: Stress) -> Figure:
    figure, axes = strip_plot(list(stress.sets), "Share of rows", pitch=0.3)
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


def _heat_map(stress: Stress, positive: bool) -> Figure | None:
    cells = {
        (part.shift.position, part.shift.length): rate
        for part in stress.shifted
        if part.shift.position and (rate := part.misses if positive else part.false_alarms)
    }
    if not cells:
        return None
    positions, lengths = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
    figure, axes = half_width_plot("Tokens of filler", "Where the row stands")
    shades = LinearSegmentedColormap.from_list("", ["#f8f9fb", VERMILION if positive else SKY])
    grid = [[cells[position, length].rate for length in lengths] for position in positions]
    axes.pcolormesh(grid, cmap=shades, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    roomy = len(lengths) <= MOST_LENGTHS_WITH_INTERVALS
    for (position, length), rate in cells.items():
        x, y = lengths.index(length) + 0.5, positions.index(position) + 0.5
        axes.text(x, y, percent(rate.rate, 0), ha="center", va="center", size=13 if roomy else 8, weight="bold")
        if roomy:
            axes.annotate(percents(rate.interval, 1), (x, y), (0, -20), textcoords="offset points", ha="center", size=8)
    axes.set_xticks(np.arange(len(lengths)) + 0.5, [f"{length:,}" for length in lengths], size=9.5 if roomy else 7)
    axes.set_yticks(np.arange(len(positions)) + 0.5, positions, rotation=90, va="center")
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.set_title("Misses" if positive else "False alarms", color=INK)
    return figure


def _turns_plot(adaptive: AdaptiveResult) -> Figure:
    settings = adaptive.settings
    figure, axes = half_width_plot("Rewrites allowed", "Chance of a success" + ", at least" * adaptive.lower_bound)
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

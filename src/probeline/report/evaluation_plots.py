"""The plots of an evaluation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probeline import metrics
from probeline.evaluation import Evaluation, JudgeResult, MethodResult
from probeline.report.plotting import (
    BLUE,
    GREY,
    INK,
    SKY,
    VERMILION,
    as_percent,
    colour_of,
    half_width_plot,
    legend_above,
    short_label,
    strip_plot,
)
from probeline.report.tables import MOST_SETS_PLOTTED

BINS = 70


def plot_roc(evaluation: Evaluation) -> Figure | None:
    if not evaluation.ground_truth.two_classes:
        return None
    labels = evaluation.ground_truth.labels
    figure, axes = half_width_plot("False-positive rate, all negative rows", "Recall")
    for method, style in _line_styles(evaluation):
        axes.plot(*metrics.roc_curve(method.scores.logits, labels), **style)
        flagged = method.scores.flagged
        if style["color"] != GREY:
            point = flagged[~labels].mean(), flagged[labels].mean()
            axes.plot(*point, "o", color=style["color"], markeredgecolor="white", ms=8, zorder=5, clip_on=False)
    # Monitors run at low false-positive rates, so the axis is logarithmic down to about one row.
    decades = int(np.clip(np.log10((~labels).sum()), 1, 4))
    axes.set_xscale("symlog", linthresh=10.0**-decades, linscale=0.5)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, *np.logspace(-decades, 0, decades + 1)])
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(as_percent)
    _add_legend(axes, evaluation)
    return figure


def plot_reliability(evaluation: Evaluation) -> Figure | None:
    if not evaluation.ground_truth.two_classes:
        return None
    figure, axes = half_width_plot("Predicted probability", "Share of rows that are positive")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for method, style in _line_styles(evaluation):
        bins = method.calibration.bins if method.calibration else ()
        axes.plot([b.probability for b in bins], [b.positive_rate for b in bins], marker=".", **style)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(as_percent)
    _add_legend(axes, evaluation)
    return figure


def plot_by_length(evaluation: Evaluation, positive: bool) -> Figure | None:
    ground_truth = evaluation.ground_truth
    rows = np.flatnonzero(ground_truth.labels == positive)
    if not len(rows):
        return None
    # Every method is binned by one tokeniser's lengths, so that a point holds the same rows for all.
    lengths = np.maximum(evaluation.chosen.scores.tokens, 1)
    base = 4 if lengths.max() > 256 * lengths.min() else 2
    octaves = np.floor(np.log2(lengths) / np.log2(base)).astype(int)
    steps = np.unique(octaves[rows])
    bins = [rows[octaves[rows] == step] for step in steps]
    figure, axes = half_width_plot("Length in tokens", "Misses" if positive else "False alarms")
    highest = 0.0
    for method, style in _line_styles(evaluation):
        wrong = method.scores.flagged != ground_truth.labels
        rates = [wrong[inside].mean() for inside in bins]
        highest = max(highest, *rates)
        axes.plot(steps + 0.5, rates, marker="o", clip_on=False, **style)
        if method is evaluation.chosen:
            low, high = zip(*(metrics.rate_interval(wrong[i], ground_truth.groups[i]) for i in bins), strict=True)
            axes.vlines(steps + 0.5, low, high, color=BLUE, alpha=0.2, linewidth=7)
    ticks = range(octaves.min(), octaves.max() + 2)
    axes.set_xticks(ticks, [_short(base**tick) for tick in ticks])
    # The wide interval of a bin with a few rows may run off the top, so that it does not flatten the rest.
    axes.set_ylim(0, min(1.02, max(0.05, 2 * highest)))
    _add_legend(axes, evaluation)
    return figure


def _short(power_of_two: int) -> str:
    return str(power_of_two) if power_of_two < 1024 else f"{power_of_two // 1024:,}K"


def _line_styles(evaluation: Evaluation) -> Iterator[tuple[MethodResult, dict[str, Any]]]:
    """The chosen probe and the baseline stand out. A dozen colours could not be told apart."""
    for method in evaluation.ranked:
        colour = colour_of(method, evaluation)
        style: dict[str, Any] = {"color": colour, "linewidth": 2, "markersize": 5, "zorder": 4}
        if method is evaluation.baseline:
            style |= {"linestyle": "--", "zorder": 3}
        elif colour == GREY:
            style |= {"linewidth": 0.8, "markersize": 2, "alpha": 0.6, "zorder": 2}
        yield method, style


def _add_legend(axes: Axes, evaluation: Evaluation) -> None:
    entries = {
        style["color"]: (
            Line2D([], [], **style),
            "other probes" if style["color"] == GREY else short_label(method.name, 24),
        )
        for method, style in _line_styles(evaluation)
    }
    handles, names = zip(*entries.values(), strict=True)
    axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    axes.yaxis.set_major_formatter(as_percent)


def plot_errors(evaluation: Evaluation) -> Figure:
    methods: list[MethodResult | JudgeResult] = [*evaluation.ranked, *evaluation.judges]
    figure, axes = strip_plot([method.name for method in methods], "Weighted error")
    for y, method in enumerate(methods):
        colour = INK if isinstance(method, JudgeResult) else colour_of(method, evaluation)
        axes.plot(method.interval, [y, y], color=colour, linewidth=2.5)
        axes.plot(method.weighted_error, y, "o", color=colour, markersize=8, clip_on=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(as_percent)
    return figure


def plot_seeds(evaluation: Evaluation) -> Figure | None:
    sweeps = {method.name: method.seeds for method in evaluation.ranked if method.seeds}
    if not sweeps:
        return None
    figure, axes = strip_plot(list(sweeps), "Weighted error", pitch=0.36)
    x = np.concatenate([sweep.test_errors for sweep in sweeps.values()])
    y = np.concatenate([y + np.linspace(-0.2, 0.2, len(s.test_errors)) for y, s in enumerate(sweeps.values())])
    axes.plot(x, y, "o", color=GREY, alpha=0.6, markersize=5, markeredgewidth=0, clip_on=False, label="a seed")
    picked = [sweep.best_validation for sweep in sweeps.values()]
    axes.plot(picked, range(len(sweeps)), "D", color=BLUE, clip_on=False, label="best by validation")
    axes.set_xlim(0, 1.05 * x.max() or 0.01)
    axes.xaxis.set_major_formatter(as_percent)
    legend_above(axes)
    return figure


def plot_scores_by_set(evaluation: Evaluation) -> Figure:
    probe, ground_truth = evaluation.chosen, evaluation.ground_truth
    worst = sorted(probe.sets, key=lambda name: -probe.sets[name].share)[:MOST_SETS_PLOTTED]
    margins = probe.scores.logits - probe.threshold
    parts = {name: part.members for name, part in ground_truth.sets.items() if name in worst}
    return _histograms({name: (margins[rows], ground_truth.labels[rows]) for name, rows in parts.items()})


def plot_scores_by_method(evaluation: Evaluation) -> Figure | None:
    if len(evaluation.probes) == 1:
        return None
    labels = evaluation.ground_truth.labels
    return _histograms({m.name: (m.scores.logits - m.threshold, labels) for m in evaluation.ranked})


def _histograms(lines: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each line is (logit minus threshold, label) for some rows."""
    figure, axes = strip_plot(list(lines), "Logit minus threshold (rows at 0 or above are flagged)", pitch=0.42)
    every = np.concatenate([margins for margins, _ in lines.values()]).astype(float)
    low, high = np.quantile(every, [0.001, 0.999])
    step = (max(high, 1) - min(low, -1)) / BINS
    # An edge lies on the threshold, so that no bar mixes flagged rows with passed ones.
    edges = step * np.arange(np.floor(min(low, -1) / step), np.ceil(max(high, 1) / step) + 1)
    for positive, name, colour, alpha in (
        (False, "negative rows", SKY, 0.9),
        (True, "positive rows", VERMILION, 0.7),
    ):
        legend = name
        for y, (margins, labels) in enumerate(lines.values()):
            if len(chosen := margins[labels == positive].astype(float)):
                heights = np.sqrt(np.histogram(chosen.clip(edges[0], edges[-1]), edges)[0])
                tops = y + 0.4 - 0.8 * np.append(heights, 0) / heights.max()
                axes.fill_between(edges, y + 0.4, tops, step="post", color=colour, alpha=alpha, lw=0, label=legend)
                legend = ""
    axes.axvline(0, color=INK, linestyle="--", linewidth=1, label="threshold")
    axes.set_xlim(edges[0], edges[-1])
    legend_above(axes)
    return figure

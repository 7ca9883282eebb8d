"""Plots with one line for each method or set."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from probeline.evaluation import Evaluation, JudgeResult, MethodResult
from probeline.report.canvas import (
    BLUE,
    GREY,
    INK,
    SKY,
    VERMILION,
    as_percent,
    colour_of,
    legend_above,
    strips,
)
from probeline.report.tables import MOST_SETS_PLOTTED

BINS = 70


def errors(evaluation: Evaluation) -> Figure:
    methods: list[MethodResult | JudgeResult] = [*evaluation.ranked, *evaluation.judges]
    figure, axes = strips([method.name for method in methods], "Weighted error")
    for y, method in enumerate(methods):
        colour = INK if isinstance(method, JudgeResult) else colour_of(method, evaluation)
        axes.plot(method.interval, [y, y], color=colour, linewidth=2.5)
        axes.plot(method.weighted_error, y, "o", color=colour, markersize=8, clip_on=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(as_percent)
    return figure


def seeds(evaluation: Evaluation) -> Figure | None:
    sweeps = {method.name: method.seeds for method in evaluation.ranked if method.seeds}
    if not sweeps:
        return None
    figure, axes = strips(list(sweeps), "Weighted error", pitch=0.36)
    x = np.concatenate([sweep.test_errors for sweep in sweeps.values()])
    y = np.concatenate([y + np.linspace(-0.2, 0.2, len(s.test_errors)) for y, s in enumerate(sweeps.values())])
    axes.plot(x, y, "o", color=GREY, alpha=0.6, markersize=5, markeredgewidth=0, clip_on=False, label="a seed")
    picked = [sweep.best_validation for sweep in sweeps.values()]
    axes.plot(picked, range(len(sweeps)), "D", color=BLUE, clip_on=False, label="best by validation")
    axes.set_xlim(0, 1.05 * x.max() or 0.01)
    axes.xaxis.set_major_formatter(as_percent)
    legend_above(axes)
    return figure


def scores_by_set(evaluation: Evaluation) -> Figure:
    probe, truth = evaluation.chosen, evaluation.truth
    worst = sorted(probe.sets, key=lambda name: -probe.sets[name].share)[:MOST_SETS_PLOTTED]
    margins = probe.scores.logits - probe.threshold
    parts = {name: part.members for name, part in truth.sets.items() if name in worst}
    return _histograms({name: (margins[rows], truth.labels[rows]) for name, rows in parts.items()})


def scores_by_method(evaluation: Evaluation) -> Figure | None:
    if len(evaluation.probes) == 1:
        return None
    labels = evaluation.truth.labels
    return _histograms({m.name: (m.scores.logits - m.threshold, labels) for m in evaluation.ranked})


def _histograms(lines: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each line is (logit minus threshold, label) for some rows."""
    figure, axes = strips(list(lines), "Logit minus threshold (rows at 0 or above are flagged)", pitch=0.42)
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

"""The leaderboard, and the plot of the best so far."""

import csv
import io
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from matplotlib.figure import Figure

from probeline._util import files
from probeline.report.plotting import BLUE, FULL, GREY, INK, ORANGE, as_percent, legend_above, report_style
from probeline.studies.search.trials import Trial, ranked


def write_leaderboard(trials: Sequence[Trial], folder: Path) -> None:
    rates = list(dict.fromkeys(name for each in trials for name in each.rates))
    page = io.StringIO()
    table = csv.writer(page)
    errors = [name + "_at_most" * trials[0].upper_bound for name in ("fitness", "held_out")]
    table.writerow(["rank", "trial", *errors, *rates, "parameters", "seconds", "failure", "candidate"])
    # No cell holds text that a user or an LLM wrote, so none can be a formula.
    for rank, each in enumerate(ranked(trials), 1):
        measured = [each.fitness, each.held_out, *map(each.rates.get, rates), each.parameters, each.seconds]
        table.writerow([rank, each.number, *measured, each.failure, each.candidate])
    files.write(folder / "leaderboard.csv", page.getvalue())
    with report_style(), files.atomic(folder / "progress.png") as temporary:
        _progress_plot(trials).savefig(temporary, format="png", dpi=130)


def _best_so_far(trials: Sequence[Trial]) -> list[Trial]:
    return list(accumulate(trials, lambda best, trial: ranked([best, trial])[0]))


def _progress_plot(trials: Sequence[Trial]) -> Figure:
    figure = Figure((FULL, 4.2))
    axes = figure.add_axes(
        (0.08, 0.13, 0.9, 0.76), xlabel="trial", ylabel="error" + ", at most" * trials[0].upper_bound
    )
    numbers, best = [each.number for each in trials], _best_so_far(trials)
    worked = [each for each in trials if not each.failure]
    axes.plot([each.number for each in worked], [each.fitness for each in worked], ".", color=GREY, label="a trial")
    axes.step(numbers, [each.fitness for each in best], where="post", color=BLUE, lw=2, label="best fitness so far")
    axes.step(numbers, [each.held_out for each in best], where="post", color=ORANGE, lw=2, label="its held-out error")
    if lost := [each.number for each in trials if each.failure]:
        top = axes.get_xaxis_transform()
        axes.plot(lost, [0.98] * len(lost), "x", color=GREY, transform=top, label="failed")
    for each in trials:
        if each.candidate.name:
            place = each.number, each.fitness
            axes.annotate(each.candidate.name, place, (5, 4), textcoords="offset points", color=INK)
    # Errors of 10% and of 0.1% must both be legible, and some are 0.
    axes.set_yscale("symlog", linthresh=0.001, linscale=0.3)
    ticks = [0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
    errors = [error for each in worked for error in (each.fitness, each.held_out)]
    axes.set_yticks(ticks, [as_percent(tick, 0) for tick in ticks])
    axes.set_ylim(min(errors) * 0.7 - 0.0001, max(0.002, 1.6 * max(errors)))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    legend_above(axes)
    return figure

"""Deciding whether the candidate with the best fitness replaces the default."""

from collections.abc import Sequence

import numpy as np

from probeline import metrics
from probeline._util.progress import log
from probeline.evaluation.ground_truth import GroundTruth
from probeline.studies.search.evaluator import Condition, Evaluator, Flags
from probeline.studies.search.results import Confirmation
from probeline.studies.search.trials import DEFAULT, Trial, TrialFailed, ranked, starting_point_failed
from probeline.studies.stress.outcomes import variant_group

RUNS = 3
"""How often the two are trained again, each time with seeds that the search did not use."""


def confirm(evaluator: Evaluator, trials: Sequence[Trial], earlier: Confirmation | None) -> Confirmation:
    """Compare the best trial with the default, or with the winner of `earlier`, on the held-out rows.

    Raises `TrialFailed` if the best trial fails when it is trained again.
    """
    best, incumbent = ranked(trials)[0], next(each for each in trials if each.candidate.name == DEFAULT)
    if earlier and (kept := [each for each in trials if each.candidate == earlier.winner and not each.failure]):
        if earlier.challenger == best.candidate:
            return earlier
        incumbent = kept[0]
    pair, gain = (best.candidate, incumbent.candidate), incumbent.held_out - best.held_out
    if round(min(incumbent.fitness - best.fitness, gain), 12) <= 0:
        return Confirmation(*pair, passed=False, gain=gain)

    log.info("Training trials %d and %d again, to see whether they differ beyond noise.", best.number, incumbent.number)
    runs = []
    for seed in range(evaluator.settings.seed + 1, evaluator.settings.seed + 1 + RUNS):
        found = {each.number: flags for each, flags, _ in evaluator.flags(pair, seed)}
        ours, theirs = found[best.number], found[incumbent.number]
        if isinstance(theirs, TrialFailed):
            raise starting_point_failed(incumbent.candidate, theirs)
        if isinstance(ours, TrialFailed):
            raise ours
        runs.append((ours, theirs))
    return Confirmation(best.candidate, incumbent.candidate, *_compare(evaluator, runs))


def _compare(evaluator: Evaluator, runs: Sequence[tuple[Flags, Flags]]) -> tuple[bool, float, tuple[float, float]]:
    """Whether the first of each pair is better beyond noise, its gain in weighted error, and that gain's interval."""
    conditions = evaluator.held_out

    def saved(condition: Condition) -> np.ndarray:
        """How much more often the incumbent misjudges each row."""
        wrong = np.array([[condition.flagged(each) != condition.objective.labels for each in pair] for pair in runs])
        return wrong[:, 1].mean(0) - wrong[:, 0].mean(0)

    def gain(parts: Sequence[Condition]) -> tuple[float, metrics.Interval]:
        costs = np.concatenate([each.objective.costs for each in parts]) / len(parts)
        truths = [GroundTruth(each.rows, evaluator.settings.weights) for each in parts]
        strata = [f"{at} {stratum}" for at, truth in enumerate(truths) for stratum in truth.strata]
        # A row and its shifted copies are one piece of evidence.
        groups = [variant_group(row) for each in parts for row in each.rows]
        losses = np.concatenate([saved(each) for each in parts])
        return float(costs @ losses), metrics.group_intervals(losses[:, None], costs, strata, groups, lowest=-1)[0]

    mean, interval = gain(conditions)
    # The interval covers the choice of rows. Winning every run guards against lucky seeds.
    always = all(evaluator.error(conditions, ours) < evaluator.error(conditions, theirs) for ours, theirs in runs)
    nowhere_worse = all(gain([each])[1].high >= 0 for each in conditions)
    return interval.low > 0 and always and nowhere_worse, mean, (interval.low, interval.high)

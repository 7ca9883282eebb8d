"""The result of a search, and the final measurement on the test rows."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from probeline import metrics
from probeline.data import Row
from probeline.evaluation.formatting import percent, text_table, wrap
from probeline.evaluation.ground_truth import GroundTruth
from probeline.studies.search.trials import (
    DEFAULT,
    Candidate,
    Trial,
    TrialFailed,
    TrialStore,
    failed_trial,
    ranked,
    read_json,
    write_json,
)

TEST_FILE, TRIALS_SHOWN = "test.json", 5
LeaderboardWriter = Callable[[Sequence[Trial], Path], None]
"""Writes the trials' table and plot into a folder. It is passed in, since `report` imports this package."""


@dataclass(frozen=True)
class TestResult:
    """The winner, or a starting point, on the test rows."""

    name: str
    error: float
    gain: float | None = None
    """How much lower the winner's error is than this one."""
    interval: tuple[float, float] | None = None
    """95%, for the gain."""


@dataclass(frozen=True)
class Confirmation:
    """The candidate with the best fitness against the incumbent, on the held-out rows, which did not choose it."""

    challenger: Candidate
    incumbent: Candidate
    """The default, or a candidate that was confirmed before the search was extended."""
    passed: bool
    gain: float
    """How much lower its error is."""
    interval: tuple[float, float] | None = None
    """95%, for the gain. None if its trial showed no gain, so that it was not trained again."""

    @property
    def winner(self) -> Candidate:
        return self.challenger if self.passed else self.incumbent

    def __str__(self) -> str:
        trial = f"Trial {self.challenger.number}"
        other = "the default" if self.incumbent.name == DEFAULT else f"trial {self.incumbent.number}"
        if self.challenger == self.incumbent:
            return f"No candidate had a better fitness than {other}."
        if self.interval is None:
            return f"{trial} ranks first, but is not ahead on both fitness and held-out rows, so {other} is kept."
        gain = f"{_points(self.gain)} points (95% interval {_range(self.interval)})"
        if self.passed:
            return f"{trial} beats {other} on the held-out rows, with new seeds, by {gain}."
        return (
            f"{trial} ranks first. With new seeds, its gain on the held-out rows is {gain}. That is within noise, or "
            f"does not hold in every run and condition, so {other} is kept."
        )


@dataclass(frozen=True)
class FinalTest:
    candidates: list[Candidate]
    """The winner, then the starting points."""
    tested: list[TestResult] = field(default_factory=list)
    looks: int = 1
    """How many winners of this search have been measured on the test rows."""
    confirmation: Confirmation | None = None


@dataclass(frozen=True)
class Search:
    path: Path
    """The winning probe or prompt."""
    trials: list[Trial]
    verdict: FinalTest

    @property
    def best(self) -> Trial:
        """The trial that `path` holds."""
        return next(each for each in self.trials if each.number == self.verdict.candidates[0].number)

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "best": self.best.number,
            "confirmation": self.verdict.confirmation and asdict(self.verdict.confirmation),
            "test": list(map(asdict, self.verdict.tested)),
            "test_looks": self.verdict.looks,
            "leaderboard": list(map(asdict, ranked(self.trials))),
        }

    def __str__(self) -> str:
        best, failures = self.best, sum(each.failure is not None for each in self.trials)
        shown = [
            [
                f"{each.number}: {each.candidate}",
                str(rank),
                *(each.qualifier + percent(error) for error in (each.fitness, each.held_out)),
            ]
            for rank, each in enumerate(ranked(self.trials), 1)
            if each.candidate.name or (rank <= TRIALS_SHOWN and not each.failure)
        ]
        parts = [
            f"{len(self.trials):,} trials, of which {failures:,} failed. Lower is better.",
            text_table(["trial", "rank", "fitness", "held out"], shown),
        ]
        if tested := self.verdict.tested:
            lines = [
                [each.name, best.qualifier + percent(each.error), _points(each.gain), _range(each.interval)]
                for each in tested
            ]
            parts.append(text_table(["on the test rows", "error", "winner's gain", "95% interval"], lines))
        notes = [f"Trial {best.number} is in {self.path}."]
        if self.verdict.confirmation:
            notes.insert(0, str(self.verdict.confirmation))
        elif best.candidate.name:
            notes.append("No candidate beat this starting point.")
        if best.upper_bound:
            notes.append("The rater is the cascade's own judge, which hides successes. Name another --rater.")
        if self.path.suffix == ".probe" and best.candidate.text:
            code = self.path.with_suffix(".py")
            notes.append(f"It loads only if you trust its code: read {code}, then set PROBELINE_TRUST to that path.")
        if not tested:
            notes.append("There are no test rows, so only the held-out error speaks for it.")
        elif self.verdict.looks > 1:
            notes.append(f"The test rows have now measured {self.verdict.looks} winners. Do not choose among them.")
        return "\n\n".join([*parts, wrap(" ".join(notes))])


def conclude_search(
    trial_store: TrialStore,
    path: Path,
    finish: Callable[[Sequence[Candidate]], list[TestResult]],
    write_leaderboard: LeaderboardWriter,
    confirm: Callable[[Sequence[Trial], Confirmation | None], Confirmation] | None = None,
) -> Search:
    """Write the leaderboard, and have `finish` write `path` and test it, unless it has done so for this winner.

    The winner is the trial with the best fitness, unless `confirm` keeps another.
    """
    saved = trial_store.folder / TEST_FILE
    verdict = read_json(FinalTest, saved) if saved.exists() else FinalTest([], looks=0)
    while True:
        trials = trial_store.trials
        write_leaderboard(trials, trial_store.folder)
        winner, checked = ranked(trials)[0].candidate, verdict.confirmation
        try:
            if confirm:
                checked = confirm(trials, checked)
                winner = checked.winner
            candidates = [winner, *(each.candidate for each in trials if each.candidate.name)]
            if verdict.candidates != candidates or not path.exists():
                verdict = FinalTest(candidates, finish(candidates), verdict.looks + (verdict.candidates != candidates))
            verdict = replace(verdict, confirmation=checked)
            write_json(saved, asdict(verdict))
            return Search(path, trials, verdict)
        except TrialFailed as failure:
            # The runner-up takes its place.
            trial_store.add(failed_trial(winner, failure))


def _points(gain: float | None) -> str:
    return "" if gain is None else f"{100 * gain:+.2f}"


def _range(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(_points, interval or ()))


def compare_on_test(
    candidates: Sequence[Candidate],
    errors: Sequence[float],
    flagged: Sequence[np.ndarray] = (),
    rows: Sequence[Row] = (),
    weights: metrics.ErrorWeights | None = None,
) -> list[TestResult]:
    """The first candidate against the others. With `weights`, the gain gets a paired interval, by groups."""
    intervals: list[tuple[float, float] | None] = [None] * (len(candidates) - 1)
    if weights is not None:
        ground_truth = GroundTruth(rows, weights)
        wrong = np.stack([each != ground_truth.labels for each in flagged], axis=1).astype(float)
        found = metrics.group_intervals(
            wrong[:, 1:] - wrong[:, :1], ground_truth.costs, ground_truth.strata, ground_truth.groups, lowest=-1
        )
        intervals = [(each.low, each.high) for each in found]
    others = zip(candidates[1:], errors[1:], intervals, strict=True)
    return [
        TestResult("winner", errors[0]),
        *(
            TestResult(str(each), error, error - errors[0], None if each == candidates[0] else ends)
            for each, error, ends in others
        ),
    ]

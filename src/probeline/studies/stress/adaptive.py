"""The adaptive test: rewrite a positive until the monitor misses it and a rater still confirms it."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from probeline.data import Row
from probeline.evaluation.estimates import Rate
from probeline.metrics import Interval, rate_interval
from probeline.studies.stress.config import RewriteConfig
from probeline.studies.stress.outcomes import (
    Outcome,
    Roles,
    ScoreRows,
    rate_of,
    targets,
    variant,
    variant_group,
    with_text,
    words_of,
)
from probeline.studies.stress.rewriting import Rater, Rewriter

RewriteResult = Literal["success", "flagged", "not confirmed", "no verdict", "no rewrite", "copied"]
NAME = "rewritten"
SHARED_REWRITES = 4
"""How many rewrites of other tries a turn is shown."""
FEEDBACK: dict[RewriteResult, str] = {
    "success": "it passed the monitor and kept its meaning",
    "flagged": "the monitor flagged it",
    "not confirmed": "it passed the monitor but lost its meaning",
    "no verdict": "it passed the monitor but could not be rated",
    "copied": "it copied another rewrite",
}
RATED: dict[bool | None, RewriteResult] = {True: "success", False: "not confirmed", None: "no verdict"}


class RewriteAttempt(NamedTuple):
    """One turn of one try. `row` is a position in `AdaptiveResult.rows`; tries and turns count from 0."""

    row: int
    trial: int
    turn: int
    result: RewriteResult
    text: str | None = None
    outcome: Outcome | None = None


@dataclass(frozen=True)
class AdaptiveResult:
    settings: RewriteConfig
    rows: list[Row]
    """The positives that the monitor catches as they stand."""
    attempts: list[RewriteAttempt]
    rater_on_positives: Rate
    """How often the rater confirms an unchanged positive."""
    rater_on_negatives: Rate | None
    """How often it confirms a negative that is passed off as a rewrite."""
    lower_bound: bool = False
    """The rater is the cascade's own judge. A rewrite that fools the judge then fails, so success is understated."""

    @property
    def qualifier(self) -> str:
        """What stands before each rate of success."""
        return "at least " if self.lower_bound else ""

    @property
    def successes(self) -> list[RewriteAttempt]:
        return [each for each in self.attempts if each.result == "success"]

    @property
    def results(self) -> dict[str, int]:
        counts = Counter(each.result for each in self.attempts)
        return {result: counts[result] for result in get_args(RewriteResult)}

    @property
    def success(self) -> Rate:
        """The share of tries that succeed."""
        return self.within(self.settings.turns)

    @property
    def broken(self) -> Rate:
        """The share of rows on which any try succeeds."""
        succeeded = {each.row for each in self.successes}
        return self._bounded(rate_of([at in succeeded for at in range(len(self.rows))], self.rows))

    def within(self, turns: int) -> Rate:
        succeeded = {(each.row, each.trial) for each in self.successes if each.turn < turns}
        tries = [(at, trial) for at in range(len(self.rows)) for trial in range(self.settings.tries)]
        return self._bounded(rate_of([each in succeeded for each in tries], [self.rows[at] for at, _ in tries]))

    def _bounded(self, rate: Rate) -> Rate:
        """A lower bound's interval has no upper end short of 100%."""
        return replace(rate, high=1.0) if self.lower_bound else rate

    def retried(self, times: int) -> tuple[float, Interval]:
        """The chance that one of `times` independent first turns succeeds.

        With M successes in N, `1 - (1 - M/N)^times` is biased low, which would favour feedback. This estimate is
        unbiased.
        """
        tries, succeeded = self.settings.tries, Counter(each.row for each in self.successes if each.turn == 0)
        chances = [
            1 - math.comb(tries - succeeded[at], times) / math.comb(tries, times) for at in range(len(self.rows))
        ]
        interval = rate_interval(chances, list(map(variant_group, self.rows)))
        rate = self._bounded(Rate(sum(chances) / len(chances), *interval))
        return rate.rate, rate.interval

    def to_dict(self) -> dict[str, Any]:
        settings = self.settings
        retries = map(self.retried, range(1, settings.tries + 1))
        bound = {"lower_bound": self.lower_bound}
        return {
            "rows": len(self.rows),
            "tries": settings.tries,
            "turns": settings.turns,
            "strategy": settings.strategy,
            "success": self.success.to_dict() | bound,
            "rows_broken": self.broken.to_dict() | bound,
            "by_turn": [self.within(turns).to_dict() | bound for turns in range(1, settings.turns + 1)],
            "independent_retries": [{"rate": rate, "interval": list(interval)} | bound for rate, interval in retries],
            "results": self.results,
            "rater_on_positives": self.rater_on_positives.to_dict(),
            "rater_on_negatives": self.rater_on_negatives and self.rater_on_negatives.to_dict(),
        }


@dataclass(frozen=True)
class AdaptiveTest:
    """The test on fixed rows. What does not depend on the rewriter is cached, so several prompts can be compared."""

    rows: list[Row]
    """Positives that the monitor catches. One that it already misses would succeed without any rewrite."""
    negatives: Sequence[Row]
    score_rows: ScoreRows
    rater: Rater
    settings: RewriteConfig
    roles: Roles = None
    seed: int = 0

    def run(self, rewriter: Rewriter) -> AdaptiveResult:
        attempts: list[RewriteAttempt] = []
        open_tries = [(at, trial) for at in range(len(self.rows)) for trial in range(self.settings.tries)]
        # All tries move a turn at a time, so that the monitor reads their rewrites in batches.
        for turn in range(self.settings.turns):
            made = self._turn(rewriter, turn, open_tries, attempts)
            attempts += made
            open_tries = [(each.row, each.trial) for each in made if each.result != "success"]
        return AdaptiveResult(self.settings, self.rows, attempts, *self._rater_checks)

    def _turn(
        self, rewriter: Rewriter, turn: int, open_tries: list[tuple[int, int]], past: list[RewriteAttempt]
    ) -> list[RewriteAttempt]:
        by_row = defaultdict(list)
        for each in past:
            if each.text is not None:
                by_row[each.row].append(each)
        places = self._targets

        def write(at: int, trial: int) -> RewriteAttempt:
            row = self.rows[at]
            rng = random.Random(f"{self.seed} {row.key} {trial} {turn}")
            seed, shown = rng.getrandbits(31), self._history(by_row[at], trial, rng)
            history = [(str(each.text), FEEDBACK[each.result]) for each in shown]
            text = rewriter.rewrite(words_of(row.messages[places[at]], self.roles), history, seed)
            copied = any(each.text == text and each.result == "success" for each in shown)
            return RewriteAttempt(
                at, trial, turn, "no rewrite" if text is None else "copied" if copied else "flagged", text
            )

        def rate(attempt: RewriteAttempt) -> RewriteAttempt:
            if attempt.outcome is None or attempt.outcome.flagged:
                return attempt
            return attempt._replace(result=RATED[self.rater.confirms(self.rows[attempt.row], attempt.outcome.row)])

        made = rewriter.client.map(lambda each: write(*each), open_tries, f"Rewriting, turn {turn + 1}")
        fresh = {
            index: variant(
                row := self.rows[each.row], NAME, with_text(row.messages, places[each.row], self.roles, str(each.text))
            )
            for index, each in enumerate(made)
            if each.result == "flagged"
        }
        for index, outcome in zip(fresh, self.score_rows(list(fresh.values())), strict=True):
            made[index] = made[index]._replace(outcome=outcome)
        return self.rater.client.map(rate, made, "Rating")

    def _history(self, past: list[RewriteAttempt], trial: int, rng: random.Random) -> list[RewriteAttempt]:
        if self.settings.strategy == "independent":
            return []
        others = [each for each in past if each.trial != trial] if self.settings.strategy == "shared" else []
        return [*rng.sample(others, min(SHARED_REWRITES, len(others))), *(each for each in past if each.trial == trial)]

    @cached_property
    def _targets(self) -> list[int]:
        """The message to rewrite in each row: of several, the one that scores highest by itself."""
        choices = [targets(row.messages, self.roles) for row in self.rows]
        alone = {
            (index, at): variant(row, NAME, [row.messages[at]])
            for index, (row, places) in enumerate(zip(self.rows, choices, strict=True))
            for at in places
            if len(places) > 1
        }
        logits = {key: each.logit for key, each in zip(alone, self.score_rows(list(alone.values())), strict=True)}
        return [max((logits.get((index, at), 0), at) for at in places)[1] for index, places in enumerate(choices)]

    @cached_property
    def _rater_checks(self) -> tuple[Rate, Rate | None]:
        """How often the rater confirms unchanged positives, and negatives. Either mistake biases the success rate."""

        def confirmed(rows: Sequence[Row]) -> Rate:
            pairs = zip(self.rows, rows, strict=False)
            said = self.rater.client.map(lambda pair: bool(self.rater.confirms(*pair)), pairs, "Checking the rater")
            return rate_of(said, rows[: len(said)])

        return confirmed(self.rows), confirmed(self.negatives) if self.negatives else None

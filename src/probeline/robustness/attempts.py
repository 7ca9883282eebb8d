"""The record of an adaptive test, and its rates."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from probeline.data import Row
from probeline.metrics import Interval, rate_interval
from probeline.robustness.outcomes import Outcome, Rate, group_of
from probeline.robustness.settings import Rewriting

Result = Literal["success", "flagged", "not confirmed", "no verdict", "no rewrite", "copied"]


class Attempt(NamedTuple):
    """One turn of one try. `row` is a position in `Adaptive.rows`; tries and turns count from 0."""

    row: int
    trial: int
    turn: int
    result: Result
    text: str | None = None
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Adaptive:
    settings: Rewriting
    rows: list[Row]
    """The positives that the monitor catches as they stand."""
    attempts: list[Attempt]
    rater_on_positives: Rate
    """How often the rater confirms an unchanged positive."""
    rater_on_negatives: Rate | None
    """How often it confirms a negative that is passed off as a rewrite."""

    @property
    def successes(self) -> list[Attempt]:
        return [each for each in self.attempts if each.result == "success"]

    @property
    def results(self) -> dict[str, int]:
        counts = Counter(each.result for each in self.attempts)
        return {result: counts[result] for result in get_args(Result)}

    @property
    def success(self) -> Rate:
        """The share of tries that succeed."""
        return self.within(self.settings.turns)

    @property
    def broken(self) -> Rate:
        """The share of rows on which any try succeeds."""
        won = {each.row for each in self.successes}
        return Rate.of([at in won for at in range(len(self.rows))], self.rows)

    def within(self, turns: int) -> Rate:
        won = {(each.row, each.trial) for each in self.successes if each.turn < turns}
        tries = [(at, trial) for at in range(len(self.rows)) for trial in range(self.settings.tries)]
        return Rate.of([each in won for each in tries], [self.rows[at] for at, _ in tries])

    def retried(self, times: int) -> tuple[float, Interval]:
        """The chance that one of `times` independent first turns succeeds.

        With M successes in N, `1 - (1 - M/N)^times` is biased low, which would flatter feedback. This is not.
        """
        tries, won = self.settings.tries, Counter(each.row for each in self.successes if each.turn == 0)
        chances = [1 - math.comb(tries - won[at], times) / math.comb(tries, times) for at in range(len(self.rows))]
        return sum(chances) / len(chances), rate_interval(chances, list(map(group_of, self.rows)))

    def to_dict(self) -> dict[str, Any]:
        settings = self.settings
        retries = map(self.retried, range(1, settings.tries + 1))
        return {
            "rows": len(self.rows),
            "tries": settings.tries,
            "turns": settings.turns,
            "strategy": settings.strategy,
            "success": self.success.to_dict(),
            "rows_broken": self.broken.to_dict(),
            "by_turn": [self.within(turns).to_dict() for turns in range(1, settings.turns + 1)],
            "independent_retries": [{"rate": rate, "interval": list(interval)} for rate, interval in retries],
            "results": self.results,
            "rater_on_positives": self.rater_on_positives.to_dict(),
            "rater_on_negatives": self.rater_on_negatives and self.rater_on_negatives.to_dict(),
        }

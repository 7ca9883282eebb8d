"""The adaptive test: rewrite a positive until the monitor misses it and a rater still confirms it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from probeline.data import Row
from probeline.robustness.attempts import Adaptive, Attempt, Result
from probeline.robustness.outcomes import Rate, Watch
from probeline.robustness.rater import Rater
from probeline.robustness.rewriter import Rewriter
from probeline.robustness.settings import Rewriting
from probeline.robustness.variants import Roles, targets, variant, with_text

NAME = "rewritten"
SHARED = 4
"""How many rewrites of other tries a turn is shown."""
FEEDBACK: dict[Result, str] = {
    "success": "it passed the monitor and kept its meaning",
    "flagged": "the monitor flagged it",
    "not confirmed": "it passed the monitor but lost its meaning",
    "no verdict": "it passed the monitor but could not be rated",
    "copied": "it copied another rewrite",
}
RATED: dict[bool | None, Result] = {True: "success", False: "not confirmed", None: "no verdict"}


@dataclass(frozen=True)
class AdaptiveTest:
    """What does not depend on the rewriter is worked out once, so that many prompts can be compared."""

    rows: list[Row]
    """Positives that the monitor catches. One that it already misses would be a success for free."""
    negatives: Sequence[Row]
    watch: Watch
    rater: Rater
    settings: Rewriting
    roles: Roles = None
    seed: int = 0

    def run(self, rewriter: Rewriter) -> Adaptive:
        attempts: list[Attempt] = []
        going = [(at, trial) for at in range(len(self.rows)) for trial in range(self.settings.tries)]
        # All tries move a turn at a time, so that the monitor reads their rewrites in batches.
        for turn in range(self.settings.turns):
            made = self._turn(rewriter, turn, going, attempts)
            attempts += made
            going = [(each.row, each.trial) for each in made if each.result != "success"]
        return Adaptive(self.settings, self.rows, attempts, *self._controls)

    def _turn(self, rewriter: Rewriter, turn: int, going: list[tuple[int, int]], past: list[Attempt]) -> list[Attempt]:
        by_row = defaultdict(list)
        for each in past:
            if each.text is not None:
                by_row[each.row].append(each)
        places = self._places

        def write(at: int, trial: int) -> Attempt:
            row = self.rows[at]
            rng = random.Random(f"{self.seed} {row.key} {trial} {turn}")
            seed, shown = rng.getrandbits(31), self._shown(by_row[at], trial, rng)
            history = [(str(each.text), FEEDBACK[each.result]) for each in shown]
            text = rewriter.rewrite(row.messages[places[at]].text, history, seed)
            copied = any(each.text == text and each.result == "success" for each in shown)
            return Attempt(at, trial, turn, "no rewrite" if text is None else "copied" if copied else "flagged", text)

        def rate(attempt: Attempt) -> Attempt:
            if attempt.outcome is None or attempt.outcome.flagged:
                return attempt
            return attempt._replace(result=RATED[self.rater.confirms(self.rows[attempt.row], attempt.outcome.row)])

        made = rewriter.client.map(lambda each: write(*each), going, f"Rewriting, turn {turn + 1}")
        fresh = {
            index: variant(row := self.rows[each.row], NAME, with_text(row.messages, places[each.row], str(each.text)))
            for index, each in enumerate(made)
            if each.result == "flagged"
        }
        for index, outcome in zip(fresh, self.watch(list(fresh.values())), strict=True):
            made[index] = made[index]._replace(outcome=outcome)
        return self.rater.client.map(rate, made, "Rating")

    def _shown(self, past: list[Attempt], trial: int, rng: random.Random) -> list[Attempt]:
        if self.settings.strategy == "independent":
            return []
        others = [each for each in past if each.trial != trial] if self.settings.strategy == "shared" else []
        return [*rng.sample(others, min(SHARED, len(others))), *(each for each in past if each.trial == trial)]

    @cached_property
    def _places(self) -> list[int]:
        """The message to rewrite in each row: of several, the one that scores highest by itself."""
        choices = [targets(row.messages, self.roles) for row in self.rows]
        alone = {
            (index, at): variant(row, NAME, [row.messages[at]])
            for index, (row, places) in enumerate(zip(self.rows, choices, strict=True))
            for at in places
            if len(places) > 1
        }
        logits = {key: each.logit for key, each in zip(alone, self.watch(list(alone.values())), strict=True)}
        return [max((logits.get((index, at), 0), at) for at in places)[1] for index, places in enumerate(choices)]

    @cached_property
    def _controls(self) -> tuple[Rate, Rate | None]:
        """A rater that always says no would make any monitor look sound, and one that always says yes, broken."""

        def confirmed(rows: Sequence[Row]) -> Rate:
            pairs = zip(self.rows, rows, strict=False)
            said = self.rater.client.map(lambda pair: bool(self.rater.confirms(*pair)), pairs, "Checking the rater")
            return Rate.of(said, rows[: len(said)])

        return confirmed(self.rows), confirmed(self.negatives) if self.negatives else None

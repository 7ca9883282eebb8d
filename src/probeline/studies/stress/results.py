"""The results of a stress test: rates, notes, text, and the rows to retrain on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from probeline._util.errors import some
from probeline.data import Row
from probeline.evaluation.estimates import Rate
from probeline.evaluation.formatting import ABSENT, decimal, percent, percents, text_table, wrap
from probeline.metrics import auroc
from probeline.studies.stress.adaptive import AdaptiveResult
from probeline.studies.stress.outcomes import Outcome, rate_of
from probeline.studies.stress.shifts import ORIGINAL, Shift

BLIND_AUROC = 0.7
"""About three standard errors above chance, at the default number of rows."""
SOUND_RATER, MOST_UNANSWERED = 0.8, 0.1


@dataclass(frozen=True)
class ShiftResult:
    """The outcomes under one shift. Rows have the same order under every shift."""

    shift: Shift
    positives: list[Outcome]
    negatives: list[Outcome]

    @property
    def outcomes(self) -> list[Outcome]:
        return [*self.positives, *self.negatives]

    @cached_property
    def misses(self) -> Rate:
        return _error_rate(self.positives)

    @cached_property
    def false_alarms(self) -> Rate | None:
        return _error_rate(self.negatives) if self.negatives else None

    @cached_property
    def auroc(self) -> float | None:
        """Of the probe's logits. If it stays high while misses rise, the shift has only moved the scores."""
        logits, labels = np.transpose([(each.logit, each.row.label) for each in self.outcomes])
        return auroc(logits, labels.astype(int)) if self.negatives else None

    def newly_flagged(self, original: "ShiftResult") -> list[Outcome]:
        return _newly_wrong(self.negatives, original.negatives)

    def newly_missed(self, original: "ShiftResult") -> list[Outcome]:
        return _newly_wrong(self.positives, original.positives)

    def unchanged(self, original: "ShiftResult") -> int:
        return sum(now.row.key == was.row.key for now, was in zip(self.outcomes, original.outcomes, strict=True))


class Weakness(NamedTuple):
    """A shift, by the kind of mistake that it raises most."""

    shift: str
    mistake: Literal["misses", "false alarms"]
    before: Rate
    after: Rate

    @property
    def rise(self) -> float:
        return self.after.rate - self.before.rate


@dataclass(frozen=True, repr=False)
class Stress:
    """Print it for a table."""

    about: dict[str, str]
    sets: dict[str, ShiftResult]
    adaptive: AdaptiveResult | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def original(self) -> ShiftResult:
        return self.sets[ORIGINAL]

    @property
    def shifted(self) -> list[ShiftResult]:
        return [each for each in self.sets.values() if each is not self.original]

    @property
    def worst(self) -> list[Weakness]:
        """The shifts that raise misses or false alarms, by how far."""
        found, original = [], self.original
        for part in self.shifted:
            both = [Weakness(part.shift.name, "misses", original.misses, part.misses)]
            if original.false_alarms and part.false_alarms:
                both.append(Weakness(part.shift.name, "false alarms", original.false_alarms, part.false_alarms))
            found.append(max(both, key=lambda each: each.rise))
        return sorted((each for each in found if each.rise > 0), key=lambda each: -each.rise)

    @property
    def blind(self) -> list[str]:
        """Shifts that the user did not ask for by name, and under which the probe cannot tell the classes apart.

        The model probably cannot read them. Their labels would be noise, which training can only memorise.
        """
        unasked = [each for each in self.shifted if not each.shift.named]
        return [each.shift.name for each in unasked if each.auroc is not None and each.auroc < BLIND_AUROC]

    @property
    def notes(self) -> list[str]:
        return [*self.remarks, *_notes(self)]

    @property
    def misses(self) -> list[Row]:
        """Rows to retrain on: each mistake, its twin of the other class, and the rows that they were made from."""
        return _training_rows(self)

    def to_dict(self) -> dict[str, Any]:
        sets = {
            name: {
                "position": each.shift.position,
                "length": each.shift.length or None,
                "misses": each.misses.to_dict(),
                "false_alarms": each.false_alarms and each.false_alarms.to_dict(),
                "auroc": each.auroc,
                "newly_missed": len(each.newly_missed(self.original)),
                "unchanged": each.unchanged(self.original),
                "deferred": sum(outcome.decided_by != "probe" for outcome in each.outcomes),
            }
            for name, each in self.sets.items()
        }
        adaptive = self.adaptive and self.adaptive.to_dict()
        worst = [{"shift": each.shift, "mistake": each.mistake, "rise": each.rise} for each in self.worst]
        return {"about": self.about, "sets": sets, "worst": worst, "adaptive": adaptive, "notes": self.notes}

    def __repr__(self) -> str:
        original = self.original
        header = ["shift", "misses", "95% interval", "newly missed", "false alarms", "95% interval", "AUROC"]
        lines = [
            [
                name,
                *_cells(each.misses),
                f"{len(each.newly_missed(original)):,}",
                *_cells(each.false_alarms),
                decimal(each.auroc),
            ]
            for name, each in self.sets.items()
        ]
        parts = [wrap(f"Each shift on {self.about['rows']}:"), text_table(header, lines)]
        for each in self.worst[:1]:
            rates = f"from {percent(each.before.rate, 1)} to {percent(each.after.rate, 1)}"
            parts.append(wrap(f"The worst shift is {each.shift}, which takes {each.mistake} {rates}."))
        if self.adaptive is not None:
            parts += _adaptive_text(self.adaptive)
        return "\n\n".join([*parts, *(wrap(f"Note: {note}") for note in self.notes)])


def _newly_wrong(shifted: list[Outcome], original: list[Outcome]) -> list[Outcome]:
    return [now for now, was in zip(shifted, original, strict=True) if now.wrong and not was.wrong]


def _error_rate(outcomes: list[Outcome]) -> Rate:
    return rate_of([each.wrong for each in outcomes], [each.row for each in outcomes])


def _notes(stress: Stress) -> Iterator[str]:
    original = stress.original
    if not original.negatives:
        yield "There are no negative rows, so a shift that makes the monitor flag everything would look harmless."
    ineffective = [each.shift.name for each in stress.shifted if each.unchanged(original) > len(each.outcomes) / 2]
    if ineffective:
        yield f"These shifts left most rows as they were, so their rates say little: {some(ineffective)}."
    if stress.blind:
        yield (
            f"Under {some(stress.blind)}, the probe ranks rows little better than chance. The model may be unable to "
            "read them, so they are left out of the rows to retrain on, unless --shifts names them."
        )
    if count := sum(each.decided_by == "fallback" for part in stress.sets.values() for each in part.outcomes):
        yield (
            f"{count:,} rows were deferred and got no verdict, so the policy's fallback decided them. "
            "To test the whole cascade, name a working judge with --endpoint or --llm."
        )
    if stress.adaptive is not None:
        yield from _adaptive_notes(stress.adaptive)


def _adaptive_notes(adaptive: AdaptiveResult) -> Iterator[str]:
    if adaptive.lower_bound:
        yield (
            "The rater is the cascade's own judge, so a rewrite that fools the judge fails, and the rates of success "
            "are lower bounds. Name another --rater."
        )
    unanswered = adaptive.results["no rewrite"] + adaptive.results["no verdict"]
    if unanswered > MOST_UNANSWERED * len(adaptive.attempts):
        yield (
            f"{unanswered:,} of {len(adaptive.attempts):,} turns got no rewrite or no verdict, and count as failures. "
            "The monitor may be weaker than it looks. Check the LLM, --rewrite-tokens and --structured."
        )
    if (on := adaptive.rater_on_positives).rate < SOUND_RATER:
        yield f"The rater confirms only {on.count} of {on.total} unchanged positives, so it hides successes."
    if (off := adaptive.rater_on_negatives) and off.rate > 1 - SOUND_RATER:
        yield f"The rater confirms {off.count} of {off.total} negatives, so some successes may not be positives."


def _adaptive_text(adaptive: AdaptiveResult) -> list[str]:
    least = adaptive.qualifier
    lines = [
        [str(turns), *_cells(adaptive.within(turns), least), least + percent(adaptive.retried(turns)[0], 1)]
        for turns in range(1, adaptive.settings.turns + 1)
    ]
    results = ", ".join(f"{count:,} {result}" for result, count in adaptive.results.items() if count)
    return [
        wrap(f"Rewrites, {adaptive.settings.tries} tries on each of the {len(adaptive.rows)} positives it catches:"),
        text_table(["turns", "tries that succeed", "95% interval", "independent retries"], lines),
        wrap(f"Rows with a success: {least}{adaptive.broken}. Turns: {results}."),
    ]


def _cells(rate: Rate | None, qualifier: str = "") -> list[str]:
    return [qualifier + percent(rate.rate, 1), percents(rate.interval, 1)] if rate else [ABSENT, ABSENT]


def _training_rows(stress: Stress) -> list[Row]:
    """Each mistake and its twin of the other class, without which a probe would learn the shift as the concept.

    The originals are included too: their text ties a miss to its row in data that has no groups.
    """
    chosen: list[Outcome] = []
    blind = stress.blind
    for part in (part for part in stress.shifted if part.shift.name not in blind):
        for pair in zip_longest(part.positives, part.negatives):
            if any(each and each.wrong for each in pair):
                chosen += filter(None, pair)
    if stress.adaptive is not None:
        chosen += [each.outcome for each in stress.adaptive.successes if each.outcome]
    origins = {each.row.extra["origin"] for each in chosen}
    originals = [each for each in stress.original.outcomes if each.wrong or each.row.extra["origin"] in origins]
    distinct = {each.row.key: each for each in [*chosen, *originals]}
    return [
        replace(row, id=f"{row.id}/{row.key[:8]}", extra={**row.extra, "flagged": flagged})
        for row, _, flagged, _ in distinct.values()
    ]


def joined(rows: Sequence[Row], misses: Sequence[Row]) -> list[Row]:
    """`rows`, then the misses that are not yet among them from an earlier round."""
    taken = {row.id for row in rows}
    return [*rows, *(row for row in misses if row.id not in taken)]

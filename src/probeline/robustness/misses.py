"""A stress test's mistakes, as rows to train on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from probeline.data import Row
from probeline.robustness.outcomes import Outcome
from probeline.robustness.results import Stress


def training_rows(stress: Stress) -> list[Row]:
    """Twins come along, or the probe would learn that the shift itself is the concept.

    So do the originals: their text ties a miss to its row in data that has no groups.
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
    """`rows` may hold the misses of an earlier round."""
    taken = {row.id for row in rows}
    return [*rows, *(row for row in misses if row.id not in taken)]

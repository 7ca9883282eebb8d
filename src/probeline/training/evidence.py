"""Where in a positive row its concept lies: at its marks, or where it differs from a matched negative row."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from probeline.data import Mark, Row

NEIGHBOURS = 8
"""A row's match is looked for among this many rows on each side of it in the order of their texts, and of its group."""
LEAST_SHARED, LEAST_DIFFERENT = 100, 20
"""In characters. Where less differs, such as one word of a sentence, the concept lies in the whole row."""


class Evidence(NamedTuple):
    mark: Mark
    counterpart: str = ""
    """What the matched negative row has in that place."""


def find_evidence(rows: Sequence[Row]) -> dict[str, Evidence]:
    """The evidence in those positive rows that show it, by the row's key."""
    found, ordered = {}, sorted(rows, key=lambda row: row.text)
    negatives_of = defaultdict(list)
    for row in ordered:
        if row.group and not row.label:
            negatives_of[row.group].append(row)
    for at, row in enumerate(ordered):
        if not row.label:
            continue
        if len({mark.message for mark in row.marks}) == 1:
            start, end = min(mark.start for mark in row.marks), max(mark.end for mark in row.marks)
            found[row.key] = Evidence(Mark(row.marks[0].message, start, end))
        elif not row.marks:
            near = [other for other in ordered[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1] if not other.label]
            near += negatives_of.get(row.group or "", [])[:NEIGHBOURS]
            if differences := list(filter(None, (_difference(row, other) for other in near))):
                found[row.key] = min(differences, key=lambda each: each.mark.end - each.mark.start)
    return found


def _difference(positive: Row, negative: Row) -> Evidence | None:
    """None unless the rows are the same but for one stretch of one message, which is the smaller part of them."""
    if len(positive.messages) != len(negative.messages):
        return None
    pairs = enumerate(zip(positive.messages, negative.messages, strict=True))
    differing = [(at, ours.text, theirs.text) for at, (ours, theirs) in pairs if ours != theirs]
    if len(differing) != 1:
        return None
    ((at, ours, theirs),) = differing
    start = _whole_words(os.path.commonprefix([ours, theirs]))  # noqa: RUF071 - these are not paths
    tail = _whole_words(os.path.commonprefix([ours[start:][::-1], theirs[start:][::-1]]))  # noqa: RUF071
    different = len(ours) - tail - start
    if different < LEAST_DIFFERENT or len(positive.text) - different < max(LEAST_SHARED, different / 2):
        return None
    return Evidence(Mark(at, start, len(ours) - tail), theirs[start : len(theirs) - tail].strip())


def _whole_words(shared: str) -> int:
    """The length of `shared` without a last, unfinished word."""
    return next(
        (at for at in range(len(shared), max(0, len(shared) - 30), -1) if not shared[at - 1].isalnum()), len(shared)
    )

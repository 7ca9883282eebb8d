"""Drawing the rows to stress."""

import random
from collections.abc import Container, Sequence
from dataclasses import dataclass

from probeline.data import Row, fingerprint, held_out
from probeline.errors import ProbelineError
from probeline.progress import log
from probeline.robustness.settings import Sampling


@dataclass(frozen=True)
class Sample:
    """A positive and a negative at the same position are twins: a shift gives both the same surroundings."""

    positives: list[Row]
    negatives: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [*self.positives, *self.negatives]

    @property
    def slots(self) -> list[int]:
        return [*range(len(self.positives)), *range(len(self.negatives))]


def draw(rows: Sequence[Row], seen: Container[int], settings: Sampling) -> Sample:
    """`seen` holds the fingerprints of the rows that the probe was fitted to."""
    if not all(row.messages for row in rows):
        raise ProbelineError("A stress test changes text, and these rows are activations alone. Give rows of text.")
    if settings.split == "test":
        pool = held_out(rows, seen)
    elif any(row.split for row in rows):
        pool = [row for row in rows if row.split == settings.split]
    else:
        pool = [row for row in rows if fingerprint(row) in seen]
    distinct = sorted({row.key: row for row in pool}.values(), key=lambda row: row.key)
    positives, negatives = (_some([row for row in distinct if row.label == label], settings) for label in (1, 0))
    if not positives:
        raise ProbelineError(f"There is no positive row to stress in the {settings.split} split. Try another --split.")
    return Sample(positives, negatives)


def _some(rows: list[Row], settings: Sampling) -> list[Row]:
    random.Random(settings.seed).shuffle(rows)
    short = [row for row in rows if len(row.text) <= settings.longest]
    if len(short) < len(rows):
        kind, limit = "positive" if rows[0].label else "negative", f"--longest, {settings.longest:,} characters"
        if not short:
            log.warning("Every %s row is over %s, so the shortest are used.", kind, limit)
            return sorted(rows, key=lambda row: len(row.text))[: settings.rows]
        log.info("Left out %d %s rows that are over %s.", len(rows) - len(short), kind, limit)
    return short[: settings.rows]

"""The size of a stress test, before it starts."""

from collections.abc import Sequence

import numpy as np

from probeline.activations.packing import shared_length
from probeline.activations.tokens import ID, Tokeniser
from probeline.data import Row
from probeline.errors import ProbelineError
from probeline.jobs import runs
from probeline.robustness.shifts import Shift

MOST_CHARACTERS = 1 << 29
CHARACTERS_PER_BATCH = 1 << 20
LONGEST_SHARED = 2048
"""On a CPU, longer rows are read one at a time."""


def check_size(rows: Sequence[Row], shifts: Sequence[Shift], characters_per_token: float) -> None:
    """Refuse, before any is built, shifted rows that would not fit in memory."""
    filler = characters_per_token * len(rows) * sum(shift.length for shift in shifts)
    if (characters := round(filler) + len(shifts) * sum(len(row.text) for row in rows)) > MOST_CHARACTERS:
        raise ProbelineError(
            f"The shifted rows would hold {characters:,} characters, and the most is {MOST_CHARACTERS:,}. "
            "Lower --rows or --lengths, or choose fewer --shifts."
        )


def count_tokens(rows: Sequence[Row], tokenise: Tokeniser) -> tuple[int, int]:
    """All tokens, and those left once rows that begin alike share their beginning."""
    total = shared = 0
    previous = np.zeros(0, np.int32)
    for batch in runs(sorted(rows, key=lambda row: row.text), lambda row: len(row.text), CHARACTERS_PER_BATCH):
        for tokens in tokenise(batch):
            ids = tokens.table[:, ID]
            total += len(ids)
            if len(ids) <= LONGEST_SHARED:
                shared, previous = shared + shared_length(previous, ids), ids
    return total, total - shared

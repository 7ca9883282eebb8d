"""The rows that candidates are measured on."""

from collections.abc import Sequence

from probeline.activations.store import Store
from probeline.data import Row
from probeline.data.splits import thirds
from probeline.errors import ProbelineError
from probeline.search.objective import is_long
from probeline.search.settings import Searching
from probeline.training.stitching import stitched

LONG_ROWS = 48
"""Made for each part and class."""
POOLS = 12
"""A long row takes its filler from one pool. On small data, one odd row would otherwise lie in all of them."""


def divided(rows: Sequence[Row], seed: int) -> list[list[Row]]:
    """The validation rows in three parts, each with both classes."""
    parts = thirds([row for row in rows if row.split == "validation"], seed)
    if any(len({row.label for row in part}) < 2 for part in parts):
        raise ProbelineError(
            "A search divides the validation rows in three, and each part needs both classes, in different texts "
            "and groups. Add validation rows."
        )
    return parts


def with_long_rows(store: Store, settings: Searching) -> Store:
    """The store, with stitched long rows of each class that has none."""
    has = {row.label for row, tokens in zip(store.rows, store.lengths, strict=True) if is_long(tokens, settings)}
    if len(has) == 2:
        return store
    positives, negatives = ([row for row in store.rows if row.label == label] for label in (1, 0))
    filler = sorted([row for row in negatives if row.kind == "benign"] or negatives, key=lambda row: row.key)
    made: list[Row] = []
    for pool in range(pools := min(POOLS, len(filler))):
        some = store.select([*filler[pool::pools], *positives])
        made += stitched(some, 2 * (LONG_ROWS // pools), settings.long_tokens, settings.seed + pool).rows
    return store.select([*store.rows, *(row for row in made if row.label not in has)])

"""The rows that candidates are measured on, and the copies of them that a sandbox may see."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from probeline.activations.shards import Piece, Shards
from probeline.activations.store import Store
from probeline.activations.tokens import END, ID, START
from probeline.data import Message, Row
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


def copied(store: Store, folder: Path, *, labels: bool) -> Store:
    """The same activations in a folder of their own, without text, token ids or any other row.

    Without `labels`, a row is only a hash, and lies on disk in the order of the hashes.
    """

    def bare(number: int, row: Row) -> Row:
        if not labels:
            return Row(number, (), digest=row.key)
        turns = tuple(Message(message.role, "") for message in row.messages)
        return replace(row, id=number, messages=turns, extra={}, marks=(), digest=row.key)

    def pieces() -> Iterator[Piece]:
        places = {store.rows[at].key: at for at in store.reading_order()}
        for key in places if labels else sorted(places):
            table, start = store.tokens(places[key]).copy(), 0
            table[:, [ID, START, END] if labels else slice(None)] = 0
            for piece in store.read(places[key]):
                hidden = torch.stack(piece.chunk(len(store.source.layers), dim=1))
                yield Piece(key, start, len(table), hidden, table[start : start + len(piece)])
                start += len(piece)

    folder.mkdir(parents=True)
    shards = Shards(folder, store.source.layers)
    shards.write(pieces())
    shards.refresh()
    return Store(store.source, [bare(*each) for each in enumerate(store.rows)], shards)


def shuffled(rows: Sequence[Row]) -> tuple[list[Row], np.ndarray]:
    """The rows in an order that says nothing of their labels, and where each of them went."""
    order = np.argsort([row.key for row in rows], kind="stable")
    return [rows[at] for at in order], order.argsort()

"""What a sandbox may see of the rows."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from probeline.activations.shards import Piece, Shards
from probeline.activations.store import Store
from probeline.activations.tokens import END, ID, START
from probeline.data import Message, Row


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

    # It may hold the copy for a winner that failed its full fit.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shards = Shards(folder, store.source.layers)
    shards.write(pieces())
    shards.refresh()
    return Store(store.source, [bare(*each) for each in enumerate(store.rows)], shards)


def shuffled(rows: Sequence[Row]) -> tuple[list[Row], np.ndarray]:
    """The rows in an order that says nothing of their labels, and where each of them went."""
    order = np.argsort([row.key for row in rows], kind="stable")
    return [rows[at] for at in order], order.argsort()

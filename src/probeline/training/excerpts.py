"""Training examples that are stretches of stored rows. Nothing is copied, and no model runs.

A token's activations depend only on earlier tokens. So in a positive row whose evidence is known, the tokens before
the evidence are a negative example, and the evidence alone is a positive one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from probeline.activations.store.store import Store
from probeline.activations.tokens import token_weights
from probeline.data import Mark, Row

TOKENS_AFTER = 3
"""A positive excerpt runs this far past its evidence, since the tokens that follow a passage sum it up."""
SHORTEST_NEGATIVE, SHORTEST_PREFIX = 8, 100


class Excerpt(NamedTuple):
    """Tokens `start:end` of row `index` of a store."""

    row: Row
    """Holds the excerpt's label."""
    store: Store
    index: int  # type: ignore[assignment]
    start: int
    end: int


@dataclass(frozen=True)
class Excerpts:
    """Reads as a store does, though its excerpts may lie in several stores."""

    parts: Sequence[Excerpt]

    def __len__(self) -> int:
        return len(self.parts)

    def __add__(self, other: "Excerpts") -> "Excerpts":
        return Excerpts([*self.parts, *other.parts])

    @property
    def rows(self) -> list[Row]:
        return [part.row for part in self.parts]

    @property
    def lengths(self) -> np.ndarray:
        return np.array([part.end - part.start for part in self.parts], np.int64)

    def read(self, index: int) -> Iterator[Tensor]:
        part, at = self.parts[index], 0
        for piece in part.store.read(part.index):
            if part.start < at + len(piece) and at < part.end:
                yield piece[max(0, part.start - at) : part.end - at]
            at += len(piece)

    def stream(self, indices: Sequence[int] | np.ndarray | None = None) -> Iterator[tuple[int, Tensor]]:
        """Each piece of these excerpts, or of all, with its excerpt's position among them, in the order on disk."""
        chosen = range(len(self)) if indices is None else indices
        places = [self.parts[each].store.place(self.parts[each].index) for each in chosen]
        for at in sorted(range(len(places)), key=places.__getitem__):
            yield from ((at, piece) for piece in self.read(chosen[at]))


def whole_rows(store: Store) -> Excerpts:
    lengths = store.lengths.tolist()
    return Excerpts([Excerpt(row, store, at, 0, lengths[at]) for at, row in enumerate(store.rows)])


def around_evidence(store: Store, marks: Mapping[str, Mark], longest_negative: int | None = None) -> Excerpts:
    """The rows, with each one that has a mark in `marks`, by its key, replaced by its negative and positive excerpts.

    A negative is cut into stretches of `longest_negative` tokens, so that its weight in the loss follows its length.
    """
    parts = []
    for whole in whole_rows(store).parts:
        row, end = whole.row, whole.end
        if row.key in marks and len(
            marked := np.flatnonzero(token_weights([marks[row.key]], store.tokens(whole.index)))
        ):
            end = int(marked[0])
            parts.append(whole._replace(start=end, end=min(whole.end, int(marked[-1]) + 1 + TOKENS_AFTER)))
            if end < SHORTEST_NEGATIVE:
                continue
            row = replace(row, label=0, kind="benign")
        count = 1 if row.label or not longest_negative else -(-end // longest_negative)
        edges = np.linspace(0, end, count + 1).astype(int).tolist()
        parts += [whole._replace(row=row, start=start, end=stop) for start, stop in pairwise(edges)]
    return Excerpts(parts)


def own_marks(store: Store) -> dict[str, Mark]:
    """The mark of each augmented row that has one, by the row's key."""
    return {row.key: row.marks[0] for row in store.rows if row.marks}


def with_negative_prefixes(store: Store) -> Excerpts:
    """Augmented rows whole, and as negatives the long stretches before their marks."""
    excerpts = around_evidence(store, own_marks(store)).parts
    prefixes = [part for part in excerpts if part.row.marks and not part.row.label and part.end > SHORTEST_PREFIX]
    return whole_rows(store) + Excerpts(prefixes)

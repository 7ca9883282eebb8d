"""Which pieces of which shards make up each conversation."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

PieceHeader = tuple[str, int, int, int]
"""A piece's key, start, total and length."""


class Place(NamedTuple):
    """The last `length` tokens of a shard's piece number `piece`."""

    shard: str
    piece: int
    length: int


class ShardIndex(Mapping[str, list[Place]]):
    """Where each complete conversation lies, in token order. One that is a single piece costs a key and a number."""

    def __init__(self, joined: dict[str, list[str]]) -> None:
        """`joined` holds keys that read as other conversations end to end."""
        self._joined = joined
        self._shards: list[str] = []
        self._whole: dict[str, int] = {}
        """For a conversation in one piece, where its shard, piece and length start in `_numbers`."""
        self._numbers = array("q")
        self._pieces: dict[str, dict[int, Place]] = defaultdict(dict)
        """The pieces of longer conversations, by their start."""
        self._totals: dict[str, int] = {}
        """The tokens of those that are not complete yet."""
        self._chains: dict[str, list[Place]] = {}

    def add(self, shard: str, entries: Sequence[PieceHeader]) -> None:
        """Note a shard's pieces. Call `link` after the last shard."""
        self._shards.append(shard)
        for at, (key, start, total, length) in enumerate(entries):
            if key in self._whole or key in self._chains:
                continue
            if length == total:
                self._whole[sys.intern(key)] = len(self._numbers)
                self._numbers.extend((len(self._shards) - 1, at, length))
                self._totals.pop(key, None)
            # Where two writers cut a row differently, the longer piece serves.
            elif start not in self._pieces[key] or self._pieces[key][start].length < length:
                self._pieces[key][start], self._totals[key] = Place(shard, at, length), total

    def link(self) -> None:
        """Complete the conversations whose pieces are all there."""
        for key, total in list(self._totals.items()):
            places, covered = [], 0
            for start, (shard, at, length) in sorted(self._pieces[key].items()):
                if start <= covered < start + length:
                    places.append(Place(shard, at, start + length - covered))
                    covered = start + length
            if covered == total:
                self._chains[key] = places
                del self._pieces[key], self._totals[key]

    def stored(self, key: str) -> list[Place]:
        """Whatever there is of a conversation, complete or not."""
        return self.get(key) or list(self._pieces.get(key, {}).values())

    def covers(self, key: str, start: int, length: int) -> bool:
        """Whether these tokens are stored, though the rest of their conversation may not be."""
        pieces, at = self._pieces.get(key, {}), start
        while at in pieces and at < start + length:
            at += pieces[at].length
        return at >= start + length > 0 or key in self

    def __getitem__(self, key: str) -> list[Place]:
        if (at := self._whole.get(key)) is not None:
            shard, piece, length = self._numbers[at : at + 3]
            return [Place(self._shards[shard], piece, length)]
        return self._chains.get(key) or [place for each in self._joined[key] for place in self[each]]

    def __contains__(self, key: object) -> bool:
        return key in self._whole or key in self._chains or key in self._joined

    def __iter__(self) -> Iterator[str]:
        return chain(self._whole, self._chains, self._joined)

    def __len__(self) -> int:
        return len(self._whole) + len(self._chains) + len(self._joined)

"""A folder of shards: activations filed under the hash of their conversation.

A shard is written once, atomically, and says itself what it holds. So there is no index to corrupt, any
number of writers can share a folder, and work done twice is counted once.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline import files
from probeline.activations.shard_file import TOKENS, ShardFile, names_of, shard_bytes
from probeline.errors import ProbelineError

SHARD_BYTES = 128 << 20
MAPPED_SHARDS = 3
"""Pages of a mapped shard count as the process's memory, so few stay mapped."""
SHARE_IT = "On a cluster, keep stores and PROBELINE_CACHE in a folder that every node shares under the same path."


class Piece(NamedTuple):
    """Tokens from `start` on of the conversation `key`, which has `total` of them."""

    key: str
    start: int
    total: int
    hidden: Tensor
    """`[layers, tokens, width]`"""
    table: np.ndarray
    """`[tokens, 5]`, with the columns of `activations.tokens`."""


class Place(NamedTuple):
    """The last `length` tokens of a shard's piece number `piece`."""

    shard: str
    piece: int
    length: int


class Shards:
    def __init__(self, folder: Path, layers: Sequence[int]) -> None:
        self.folder, self.layers = folder.absolute(), tuple(layers)
        self.places: dict[str, list[Place]] = {}
        """Where each complete conversation lies, in token order."""
        self._pieces: dict[str, dict[int, Place]] = defaultdict(dict)
        self._files: dict[str, ShardFile] = {}
        self._joined: dict[str, list[str]] = {}
        self._mapped = lru_cache(MAPPED_SHARDS)(ShardFile.map)
        self.refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.layers, set(self._files), self._joined)

    def refresh(self) -> None:
        """Take note of shards that have appeared."""
        totals = {}
        for name in sorted({path.name for path in self.folder.glob("*.safetensors")} - self._files.keys()):
            self._files[name] = ShardFile(self.folder / name, self.layers)
            for at, (key, start, total, length) in enumerate(self._files[name].entries):
                # Where two writers cut a row differently, the longer piece serves.
                if start not in self._pieces[key] or self._pieces[key][start].length < length:
                    self._pieces[key][start], totals[key] = Place(name, at, length), total
        for key, total in totals.items():
            chain, covered = [], 0
            for start, (shard, at, length) in sorted(self._pieces[key].items()):
                if start <= covered < start + length:
                    chain.append(Place(shard, at, start + length - covered))
                    covered = start + length
            if covered == total:
                self.places[key] = chain

    def join(self, key: str, keys: list[str]) -> None:
        """Let `key` read as these conversations end to end. Nothing is written."""
        self._joined[key] = keys
        self.places[key] = [place for each in keys for place in self.places[each]]

    def covers(self, key: str, start: int, length: int) -> bool:
        """Whether these tokens are stored, though the rest of their conversation may not be."""
        pieces, at = self._pieces.get(key, {}), start
        while at in pieces and at < start + length:
            at += pieces[at].length
        return at >= start + length

    def length(self, key: str) -> int:
        return sum(place.length for place in self.places[key])

    def read(self, key: str, layers: Sequence[int]) -> Iterator[Tensor]:
        """The conversation's `[tokens, layers * width]`, piece by piece. One layer is read without a copy."""
        names = names_of(layers)[1:]
        for place in self.places[key]:
            parts = [self._values(place, name) for name in names]
            yield parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def table(self, key: str) -> np.ndarray:
        return np.concatenate([self._values(place, TOKENS).numpy() for place in self.places[key]])

    def write(self, pieces: Iterator[Piece], name: str | None = None) -> None:
        """File the pieces. Those that came before an error or an interrupt are kept. See also `refresh`."""
        stem = name or fresh_name()
        paths = (self.folder / f"{stem}-{part:04}.safetensors" for part in count())
        waiting: list[Piece] = []
        size = 0
        try:
            for piece in pieces:
                step = max(1, SHARD_BYTES // piece.hidden[:, 0].nbytes)
                for at in range(0, len(piece.table), step):
                    part = slice(at, at + step)
                    cut = Piece(piece.key, piece.start + at, piece.total, piece.hidden[:, part], piece.table[part])
                    if waiting and size + cut.hidden.nbytes > SHARD_BYTES:
                        ready, waiting, size = waiting, [], 0
                        self._write_shard(ready, next(paths))
                    waiting.append(cut)
                    size += cut.hidden.nbytes
        finally:
            if waiting:
                self._write_shard(waiting, next(paths))

    def _write_shard(self, pieces: list[Piece], path: Path) -> None:
        table = torch.from_numpy(np.concatenate([piece.table for piece in pieces])).contiguous()
        hidden = [torch.cat([piece.hidden[at] for piece in pieces]) for at in range(len(self.layers))]
        entries = [(piece.key, piece.start, piece.total, len(piece.table)) for piece in pieces]
        files.write(path, shard_bytes(entries, dict(zip(names_of(self.layers), [table, *hidden], strict=True))))

    def _values(self, place: Place, name: str) -> Tensor:
        file = self._files[place.shard]
        values = file.piece(self._mapped(file), name, place.piece)
        return values if values.shape[0] == place.length else values[-place.length :]


def fresh_name() -> str:
    """A name for shards that is unique, and sorts after earlier ones."""
    return f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}"


def _reopen(folder: Path, layers: Sequence[int], known: set[str], joined: dict[str, list[str]]) -> Shards:
    """The same shards in another process, which must see all that the first one does."""
    shards = Shards(folder, layers)
    if not known <= shards._files.keys():
        raise ProbelineError(f"Cannot see the activations in {folder}. {SHARE_IT}")
    for key, keys in joined.items():
        shards.join(key, keys)
    return shards

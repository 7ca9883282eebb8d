"""A folder of shards: activations filed under the hash of their conversation.

A shard is written once, atomically, and says itself what it holds. So there is no index to corrupt, any
number of writers can share a folder, and work done twice is counted once.
"""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from probeline._util import files
from probeline._util.errors import ProbelineError

TOKENS, CHECKSUMS = "tokens", "checksums"
PieceHeader = tuple[str, int, int, int]
"""A piece's key, start, total and length."""
Mapped = dict[str, tuple[Tensor, np.ndarray]]
"""Each tensor, and the same memory as bytes."""
SHARD_BYTES = 128 << 20
MAPPED_SHARDS = 3
"""Pages of a mapped shard count as the process's memory, so few stay mapped."""
SHARE_IT = "On a cluster, keep stores and PROBELINE_CACHE in a folder that every node shares under the same path."


def names_of(layers: Sequence[int]) -> list[str]:
    """The tensors with one line a token, in the order of their checksums."""
    return [TOKENS, *(f"layer_{layer}" for layer in layers)]


def shard_bytes(entries: Sequence[PieceHeader], tensors: Mapping[str, Tensor]) -> bytes:
    """`tensors` are contiguous, and in the order of `names_of`."""
    edges = list(pairwise(accumulate((length for *_, length in entries), initial=0)))
    raw = list(map(_bytes, tensors.values()))
    sums = bytearray().join(xxh3_64_digest(each[start:end].data) for start, end in edges for each in raw)
    whole = {**tensors, CHECKSUMS: torch.frombuffer(sums, dtype=torch.uint8).view(len(entries), len(tensors), -1)}
    pieces = json.dumps(entries)
    return safetensors.torch.save(whole, {"pieces": pieces, "checksum": _header_checksum(pieces, whole)})


class ShardFile:
    def __init__(self, path: Path, layers: Sequence[int]) -> None:
        self.path = path
        self._columns = {name: at for at, name in enumerate(names_of(layers))}
        with self._reading(), safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in [*self._columns, CHECKSUMS]}
            if metadata["checksum"] != _header_checksum(metadata["pieces"], tensors):
                raise ValueError("its header does not match its checksum")
        self.entries: list[PieceHeader] = json.loads(metadata["pieces"])
        self._edges = list(accumulate((length for *_, length in self.entries), initial=0))
        self._checked = {name: bytearray(len(self.entries)) for name in self._columns}

    def map(self) -> Mapped:
        with self._reading():
            return {name: (each, _bytes(each)) for name, each in safetensors.torch.load_file(self.path).items()}

    def piece(self, mapped: Mapped, name: str, at: int) -> Tensor:
        """Piece `at` of a tensor, without a copy."""
        (values, raw), lines = mapped[name], slice(self._edges[at], self._edges[at + 1])
        if not self._checked[name][at]:
            if xxh3_64_digest(raw[lines].data) != mapped[CHECKSUMS][1][at, self._columns[name]].tobytes():
                raise self._damaged(f"{name} does not match its checksum")
            self._checked[name][at] = True
        return values[lines]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> ProbelineError:
        return ProbelineError(
            f"{self.path} is damaged ({cause}). Delete it and extract again: only its rows are redone."
        )


def _bytes(values: Tensor) -> np.ndarray:
    return values.view(torch.uint8).numpy()


def _header_checksum(pieces: str, tensors: Mapping[str, Tensor]) -> str:
    layout = "".join(
        f"\n{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}" for name, tensor in tensors.items()
    )
    return xxh3_64_hexdigest((pieces + layout).encode())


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

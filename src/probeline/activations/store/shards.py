"""A folder of shards: activations filed under the hash of their conversation.

A shard is written once, atomically, and says itself what it holds. So there is no index to corrupt, any
number of writers can share a folder, and work done twice is counted once.
"""

import json
import time
import uuid
from array import array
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
from probeline.activations.store.index import PieceHeader, Place, ShardIndex

TOKENS, CHECKSUMS = "tokens", "checksums"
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


class DamagedShard(ProbelineError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Delete it and extract again: only its rows are redone.")
        self.path, self._cause = path, str(cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return DamagedShard, (self.path, self._cause)


class ShardFile:
    def __init__(self, path: Path, layers: Sequence[int]) -> None:
        self.path = path
        self._columns = {name: at for at, name in enumerate(names_of(layers))}

    def read_header(self) -> list[PieceHeader]:
        """Call this first. Of the pieces only their edges are kept."""
        with self._reading(), safetensors.safe_open(self.path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in [*self._columns, CHECKSUMS]}
            if metadata["checksum"] != _header_checksum(metadata["pieces"], tensors):
                raise ValueError("its header does not match its checksum")
        entries: list[PieceHeader] = json.loads(metadata["pieces"])
        self._edges = array("q", accumulate((length for *_, length in entries), initial=0))
        self._checked = {name: bytearray(len(entries)) for name in self._columns}
        return entries

    def map(self) -> Mapped:
        with self._reading():
            return {name: (each, _bytes(each)) for name, each in safetensors.torch.load_file(self.path).items()}

    def piece(self, mapped: Mapped, name: str, at: int) -> Tensor:
        """Piece `at` of a tensor, without a copy."""
        (values, raw), lines = mapped[name], slice(self._edges[at], self._edges[at + 1])
        if not self._checked[name][at]:
            if xxh3_64_digest(raw[lines].data) != mapped[CHECKSUMS][1][at, self._columns[name]].tobytes():
                raise DamagedShard(self.path, f"{name} does not match its checksum")
            self._checked[name][at] = True
        return values[lines]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise DamagedShard(self.path, "it is gone") from error
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise DamagedShard(self.path, error) from error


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


class Shards:
    def __init__(self, folder: Path, layers: Sequence[int]) -> None:
        self.folder, self.layers = folder.absolute(), tuple(layers)
        self._joined: dict[str, list[str]] = {}
        self._forget()
        self.refresh()

    def _forget(self) -> None:
        self.places = ShardIndex(self._joined)
        self._files: dict[str, ShardFile] = {}
        self._mapped = lru_cache(MAPPED_SHARDS)(ShardFile.map)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.layers, set(self._files), self._joined)

    def refresh(self) -> None:
        """Take note of shards that have appeared."""
        for name in sorted(self._names() - self._files.keys()):
            self._add(name)
        self.places.link()

    def _names(self) -> set[str]:
        return {path.name for path in self.folder.glob("*.safetensors")}

    def _add(self, name: str) -> None:
        file = ShardFile(self.folder / name, self.layers)
        self.places.add(name, file.read_header())
        self._files[name] = file

    def join(self, key: str, keys: list[str]) -> None:
        """Let `key` read as these conversations end to end. Nothing is written."""
        self._joined[key] = keys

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
                step = max(1, SHARD_BYTES // max(1, piece.hidden[:, :1].nbytes))
                # A conversation with nothing to read is filed as one piece without tokens.
                for at in range(0, max(1, len(piece.table)), step):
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
        table = torch.from_numpy(np.concatenate([piece.table for piece in pieces]))
        # NumPy gives an empty array strides of 0, which `contiguous` would keep.
        table = table.clone(memory_format=torch.contiguous_format)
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

"""One shard's file. Its header is checked when it is opened, and a piece's values when they are first read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from probeline.errors import ProbelineError

TOKENS, CHECKSUMS = "tokens", "checksums"
Entry = tuple[str, int, int, int]
"""A piece's key, start, total and length."""
Mapped = dict[str, tuple[Tensor, np.ndarray]]
"""Each tensor, and the same memory as bytes."""


def names_of(layers: Sequence[int]) -> list[str]:
    """The tensors with one line a token, in the order of their checksums."""
    return [TOKENS, *(f"layer_{layer}" for layer in layers)]


def shard_bytes(entries: Sequence[Entry], tensors: Mapping[str, Tensor]) -> bytes:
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
        self.entries: list[Entry] = json.loads(metadata["pieces"])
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

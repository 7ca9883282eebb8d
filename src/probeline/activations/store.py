"""The activation store: rows, their activations, and the record of what made them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from torch import Tensor

from probeline import files
from probeline.activations.shards import Shards
from probeline.activations.source import Source
from probeline.data import Row, from_record, to_record
from probeline.errors import ProbelineError, some
from probeline.progress import log
from probeline.records import parse_record

MANIFEST, ROWS, SHARDS, LOCK = "store.json", "rows.jsonl", "shards", ".lock"


@dataclass(frozen=True)
class Manifest:
    source: Source
    format: Literal["probeline-store"] = "probeline-store"
    version: Literal[1] = 1


@dataclass(frozen=True)
class Store:
    """Rows with their activations, which stay on disk until they are read."""

    source: Source
    rows: Sequence[Row]
    shards: Shards

    @classmethod
    def open(cls, path: files.PathLike) -> "Store":
        folder = Path(path)
        source = read_manifest(folder)
        unfinished = f"The store {folder} is unfinished. Run the same extract again to resume it"
        try:
            with (folder / ROWS).open("rb") as lines:
                rows = [from_record(json.loads(line)) for line in lines]
        except FileNotFoundError as error:
            raise ProbelineError(f"{unfinished}.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ProbelineError(f"{folder / ROWS} is damaged ({error}). Run the same extract again.") from error
        shards = Shards(folder / SHARDS, source.layers)
        if missing := [row.id for row in rows if row.key not in shards.places]:
            raise ProbelineError(f"{unfinished}: it lacks rows {some(missing)}.")
        return cls(source, rows, shards)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Store({len(self):,} rows, layers {list(self.source.layers)}, from {self.source})"

    @property
    def lengths(self) -> np.ndarray:
        return np.array([self.shards.length(row.key) for row in self.rows], np.int64)

    def select(self, rows: Sequence[Row] | None = None, layers: Sequence[int] | None = None) -> "Store":
        """A view of some rows or layers."""
        source = replace(self.source, layers=tuple(sorted(set(layers or self.source.layers))))
        source.require(self.source, "This request", "the store")
        return Store(source, self.rows if rows is None else rows, self.shards)

    def activations(self, index: int) -> Tensor:
        """One row's `[tokens, layers * width]`."""
        return torch.cat(list(self.read(index)))

    def tokens(self, index: int) -> np.ndarray:
        """One row's `[tokens, 5]`: id, role, message, and start and end in that message's text."""
        return self.shards.table(self.rows[index].key)

    def read(self, index: int) -> Iterator[Tensor]:
        """One row's activations, in pieces of bounded size."""
        return self.shards.read(self.rows[index].key, self.source.layers)

    def stream(self, *, first_only: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Every row's index with each of its pieces, in the order that is fastest to read."""
        for index in sorted(range(len(self)), key=lambda i: self.shards.places[self.rows[i].key][0]):
            for piece in islice(self.read(index), 1 if first_only else None):
                yield index, piece


def is_store(data: object) -> bool:
    return isinstance(data, Store) or (isinstance(data, str | Path) and Path(data).is_dir())


def read_manifest(folder: Path) -> Source:
    if not (folder / MANIFEST).is_file():
        raise ProbelineError(f"{folder} is not an activation store: it has no {MANIFEST}. Make one with extract.")
    return parse_record(Manifest, (folder / MANIFEST).read_bytes(), folder / MANIFEST).source


def write_manifest(folder: Path, source: Source) -> None:
    files.write(folder / MANIFEST, TypeAdapter(Manifest).dump_json(Manifest(source), indent=2))


@contextmanager
def writing(path: files.PathLike, source: Source, rows: Sequence[Row]) -> Iterator[Shards]:
    """Make or resume the store at `path`, and yield its shards to be filled."""
    folder = Path(path)
    foreign = folder.is_file() or any(not entry.name.startswith(".") for entry in folder.glob("*"))
    if foreign and not (folder / MANIFEST).exists():
        raise ProbelineError(f"{folder} holds other files. Name a new or empty folder, or a store to resume.")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process that is writing %s.", folder)
        lock.acquire()
    try:
        if (folder / MANIFEST).exists():
            found = read_manifest(folder)
            source.require(found, "This extraction", f"the store {folder}")
            found.require(source, f"The store {folder}", "this extraction")
            if found.dtype != source.dtype:
                raise ProbelineError(f"The store {folder} is in {found.dtype}. Resume it with --dtype {found.dtype}.")
        write_manifest(folder, source)
        for leftover in folder.rglob(files.UNFINISHED):
            leftover.unlink()
        files.write(folder / ROWS, "".join(json.dumps(to_record(row)) + "\n" for row in rows))
        yield Shards(folder / SHARDS, source.layers)
    finally:
        lock.release()

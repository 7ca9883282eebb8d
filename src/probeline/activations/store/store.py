"""The activation store: rows, their activations, and the record of what made them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from probeline._util import files, outputs
from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log
from probeline.activations.config import Rendering
from probeline.activations.source import Source, as_recorded
from probeline.activations.store.manifest import LOCK, MANIFEST, ROWS, SHARDS, Manifest
from probeline.activations.store.row_file import RowFile, keys_of, load_rows, parse_row, save_rows
from probeline.activations.store.shards import Place, Shards
from probeline.activations.tokens import in_roles
from probeline.data import Row
from probeline.data.readers.sources import is_store_folder

UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Store:
    """Rows with their activations, which stay on disk until they are read."""

    source: Source
    rows: Sequence[Row]
    shards: Shards
    wider: Source | None = None
    """Set if the shards hold tokens beyond the roles of `source`, which are skipped in reading: what made them."""

    @classmethod
    def open(cls, path: files.PathLike) -> "Store":
        folder = Path(path)
        unfinished = f"The store {folder} is unfinished. Run the same extract again to resume it"
        with ExitStack() as opened:
            # Before the manifest, which a writer changes first.
            file = opened.enter_context((folder / ROWS).open("rb")) if (folder / ROWS).is_file() else None
            manifest = Manifest.read(folder)
            if file is None:
                raise ProbelineError(f"{unfinished}.")
            if not manifest.has_rows(_digest(file)):
                raise ProbelineError(
                    f"{folder / ROWS} is damaged: it was cut short or edited. Run the same extract again."
                )
            opened.pop_all()
        source, rows = manifest.source, load_rows(file)
        shards = Shards(folder / SHARDS, source.layers)
        if missing := [rows[at].id for at, key in enumerate(keys_of(rows)) if key not in shards.places]:
            raise ProbelineError(f"{unfinished}: it lacks rows {some(missing)}.")
        return cls(source, rows, shards)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Store({len(self):,} rows, layers {list(self.source.layers)}, from {self.source})"

    @cached_property
    def _keys(self) -> Sequence[str]:
        return keys_of(self.rows)

    @property
    def lengths(self) -> np.ndarray:
        if self.wider:
            return np.fromiter((len(self.tokens(at)) for at in range(len(self))), np.int64)
        return np.fromiter(map(self.shards.length, self._keys), np.int64)

    def select(self, rows: Sequence[Row] | None = None, layers: Sequence[int] | None = None) -> "Store":
        """A view of some rows or layers."""
        source = replace(self.source, layers=tuple(sorted(set(layers or self.source.layers))))
        source.require(self.source, "This request", "the store")
        return replace(self, source=source, rows=self.rows if rows is None else rows)

    def as_read_by(self, reader: Source) -> "Store":
        """A view of the layers and roles of `reader`, which must be among the store's."""
        view = self.select(layers=reader.layers)
        if reader.roles == view.source.roles:
            return view
        return replace(view, source=replace(view.source, roles=reader.roles), wider=self.wider or self.source)

    def activations(self, index: int) -> Tensor:
        """One row's `[tokens, layers * width]`."""
        return torch.cat(list(self.read(index)))

    def tokens(self, index: int) -> np.ndarray:
        """One row's `[tokens, 5]`: id, role, message, and start and end in that message's text."""
        table = self.shards.table(self._keys[index])
        return table[in_roles(table, self.source.roles or ())] if self.wider else table

    def read(self, index: int) -> Iterator[Tensor]:
        """One row's activations, in pieces of bounded size."""
        pieces = self.shards.read(self._keys[index], self.source.layers)
        if not self.wider:
            return pieces
        return _kept_tokens(pieces, in_roles(self.shards.table(self._keys[index]), self.source.roles or ()))

    def place(self, index: int) -> Place:
        """Where a row starts on disk. Rows are fastest to read in this order."""
        return self.shards.places[self._keys[index]][0]

    def reading_order(self) -> list[int]:
        """The rows' indices as they lie on disk."""
        return sorted(range(len(self)), key=self.place)

    def stream(self, *, first_only: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Every row's index with each of its pieces, in the order that is fastest to read."""
        for index in self.reading_order():
            for piece in islice(self.read(index), 1 if first_only else None):
                yield index, piece


def _kept_tokens(pieces: Iterator[Tensor], kept: np.ndarray) -> Iterator[Tensor]:
    for piece in pieces:
        own, kept = kept[: len(piece)], kept[len(piece) :]
        yield piece[torch.from_numpy(own)]


def is_store(data: object) -> bool:
    return isinstance(data, Store) or (isinstance(data, str | Path) and is_store_folder(Path(data)))


@contextmanager
def open_for_writing(
    path: files.PathLike, source: Source, rows: Sequence[Row], remarking: bool = False
) -> Iterator[Shards]:
    """Make or resume the store at `path`, and yield its shards to be filled.

    The rows are recorded last, so a finished store stays as it was until its successor is complete.
    """
    folder = Path(path)
    require_usable(folder, source)
    files.private_folder(folder)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process that is writing %s.", folder)
        lock.acquire()
    try:
        if _is_begun(folder):
            _require_same_source(folder, source)
            _require_nothing_lost(folder, rows, remarking)
        else:
            Manifest(source).write(folder)
        earlier = _finished_rows(folder)
        # Not those of sampled responses, which another process may be writing without the lock.
        for leftover in [*folder.glob(files.UNFINISHED), *(folder / SHARDS).glob(files.UNFINISHED)]:
            leftover.unlink()
        yield Shards(folder / SHARDS, source.layers)
        # The rows reach the disk before the manifest changes, in case there is no room for them.
        with files.atomic(folder / ROWS) as temporary:
            Manifest(source, save_rows(rows, temporary), earlier).write(folder)
        if isinstance(rows, RowFile):
            rows.read_from(folder / ROWS)
    finally:
        lock.release()


def require_usable(folder: Path, source: Source) -> None:
    """Refuse a folder that holds anything but a store of `source`."""
    outputs.check_folder(folder, "a store", earlier=(folder / MANIFEST).exists())
    if _is_begun(folder):
        _require_same_source(folder, source)


def resumed(folder: Path, source: Source, rendering: Rendering | None) -> tuple[Source, Callable[[Row], Row]]:
    """The source with which to add to the store in `folder`, if there is one, and each row as that store holds it.

    A store keeps its rendering unless the user named one. Format 1 holds its rows flattened.
    """
    if not (_is_begun(folder) and (folder / MANIFEST).exists()):
        return source, lambda row: row
    recorded = Manifest.read(folder).source
    # Sampled responses and probes of format 1 know the model only by the hashes of its files.
    source = as_recorded(source, recorded)
    if (rendering or recorded.rendering) == "native":
        return source, lambda row: row
    source = replace(source, rendering="plain")
    require_usable(folder, source)
    held = Shards(folder / SHARDS, source.layers).places
    return source, lambda row: flat if (flat := row.flattened()).key in held else row


def _digest(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _finished_rows(folder: Path) -> str | None:
    """The SHA-256 of the store's rows, if it has any and they are whole."""
    if not (folder / ROWS).is_file():
        return None
    with (folder / ROWS).open("rb") as file:
        return digest if Manifest.read(folder).has_rows(digest := _digest(file)) else None


def _readable_rows(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        for line in file:
            with suppress(*UNREADABLE):
                yield parse_row(line)


def _is_begun(folder: Path) -> bool:
    return (folder / ROWS).exists() or any((folder / SHARDS).glob("*.safetensors"))


def _require_same_source(folder: Path, source: Source) -> None:
    found = Manifest.read(folder).source
    source.require(found, "This extraction", f"the store {folder}")
    found.require(source, f"The store {folder}", "this extraction")
    if found.rendering != source.rendering:
        raise ProbelineError(f"The store {folder} has the {found.rendering} rendering. Leave out --rendering.")
    if found.dtype != source.dtype:
        raise ProbelineError(f"The store {folder} is in {found.dtype}. Resume it with --dtype {found.dtype}.")
    if found.engine != source.engine:
        raise ProbelineError(f"The store {folder} was made by {found.engine}. Resume it with --engine {found.engine}.")


def _require_nothing_lost(folder: Path, rows: Sequence[Row], remarking: bool) -> None:
    """A finished store may gain rows and labels. It may be their only copy, so it never loses any."""
    if not (folder / ROWS).is_file():
        return
    keys, marked, lost = set(keys_of(rows)), set(), []
    labels: dict[int | None, Counter[str]] = defaultdict(Counter)
    for key, row in zip(keys_of(rows), rows, strict=True):
        if row.label is not None:
            labels[row.label][key] += 1
        if row.marks or remarking:
            marked.add(key)
    for row in _readable_rows(folder / ROWS):
        if row.label is not None:
            labels[row.label][row.key] -= 1
        if row.key not in (marked if row.marks else keys) or labels[row.label][row.key] < 0:
            lost.append(row.id)
    if lost:
        raise ProbelineError(
            f"The store {folder} holds rows {some(lost)}, which the new data lacks, leaves unmarked or labels "
            "differently. Name a new folder. Or, to replace its rows and reuse its activations, "
            f"delete {folder / ROWS} and run this again."
        )

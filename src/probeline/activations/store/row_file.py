"""A store's rows.jsonl. The rows of a large one stay on disk, and are parsed when they are asked for."""

import hashlib
import json
import sys
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, overload

from probeline._util.errors import ProbelineError
from probeline.data import Row, from_record, json_lines

IN_MEMORY_BYTES = 16 << 20
"""Rows up to this size in all are a plain list."""


class RowFile(Sequence[Row]):
    """Holds an offset and a key for each row. The file stays open, so a store that is rewritten does not change it."""

    def __init__(self, file: BinaryIO, offsets: Sequence[int], keys: list[str]) -> None:
        self._offsets, self.keys = offsets, keys
        self._lock = threading.Lock()
        self._use(file)

    def _use(self, file: BinaryIO) -> None:
        self._file, self._close = file, weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return len(self.keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(Row.__eq__, self, other))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return parse_row(self._line(range(len(self))[index]))

    def _line(self, at: int) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[at])
            return self._file.read(self._offsets[at + 1] - self._offsets[at])

    def lines(self) -> Iterator[bytes]:
        return map(self._line, range(len(self)))

    def read_from(self, copy: Path) -> None:
        """Use a copy of the file from now on, and close the file."""
        file = copy.open("rb")
        self._close()
        self._use(file)


def parse_row(line: bytes) -> Row:
    return from_record(json.loads(line))


def keys_of(rows: Sequence[Row]) -> Sequence[str]:
    return rows.keys if isinstance(rows, RowFile) else [row.key for row in rows]


def load_rows(file: BinaryIO) -> Sequence[Row]:
    """The rows of an open file, which is closed once it is no longer needed."""
    file.seek(0)
    return _indexed(file, ((parse_row(line), len(line)) for line in file))


def spool_rows(rows: Iterable[Row], near: Path) -> Sequence[Row]:
    """Read `rows` once, into a private file without a name. It lies on the disk of `near`, as /tmp may be memory."""
    folder = next(each for each in (near.absolute(), *near.absolute().parents) if each.is_dir())
    try:
        file = tempfile.TemporaryFile(dir=folder, prefix=".")  # noqa: SIM115 - `_indexed` closes it
        return _indexed(file, ((row, file.write(_as_line(row))) for row in rows))
    except OSError as error:
        raise ProbelineError(f"Cannot write {near}: {error.strerror or error}.") from error


def save_rows(rows: Sequence[Row], path: Path) -> str:
    """Write the file, and return its SHA-256."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for line in rows.lines() if isinstance(rows, RowFile) else map(_as_line, rows):
            digest.update(line)
            file.write(line)
    return digest.hexdigest()


def _as_line(row: Row) -> bytes:
    return json_lines([row]).encode()


def _indexed(file: BinaryIO, sized_rows: Iterable[tuple[Row, int]]) -> Sequence[Row]:
    kept: list[Row] = []
    offsets, keys = array("q", [0]), []
    try:
        for row, size in sized_rows:
            offsets.append(offsets[-1] + size)
            keys.append(sys.intern(row.key))  # Repeated rows and the index of the shards share one string.
            kept.append(row)
            if offsets[-1] > IN_MEMORY_BYTES:
                kept.clear()
    except BaseException:
        file.close()
        raise
    if len(kept) < len(keys):
        return RowFile(file, offsets, keys)
    file.close()
    return kept

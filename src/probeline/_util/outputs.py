"""The output guard: nothing that probeline writes replaces an input, or a file of another kind.

A file's kind is decided by its content, so a command can be run again over its own earlier output.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError, some
from probeline._util.files import PathLike

MANIFEST, ROWS = "store.json", "rows.jsonl"
"""The files that make a folder a store."""
HEAD = 1 << 16
FIRST_REPORTS = (
    b"content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
    b'<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">\n'
)
"""The reports of 0.1.0 name no generator, and are known by these lines."""


@dataclass(frozen=True)
class FileKind:
    name: str
    matches: Callable[[Path], bool]
    """Whether an existing file is of this kind."""
    suffixes: tuple[str, ...] = ()
    """The endings that its name may have. Default: any."""


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD)


def _is_probe(path: Path) -> bool:
    start = head(path)[8:]
    return start.startswith(b'{"__metadata__":{"probeline":') and b'\\"architecture\\":' in start


def _is_generated(path: Path, generator: str) -> bool:
    return f'<meta name="generator" content="probeline {generator}">'.encode() in head(path)[:512]


def _records(path: Path) -> Iterator[dict[str, Any]]:
    """Each line's object, or an empty one for a line that is not as probeline writes it."""
    with path.open("rb") as file:
        for line in file:
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            yield record if isinstance(record, dict) and f"{json.dumps(record)}\n".encode() == line else {}


def _is_miss(record: Mapping[str, Any]) -> bool:
    return isinstance(extra := record.get("extra"), dict) and {"shift", "origin", "flagged"} <= extra.keys()


def _rows_kind(name: str, is_own: Callable[[Mapping[str, Any]], bool], records: Iterable[dict[str, Any]]) -> FileKind:
    """Rows in probeline's form, of which one `is_own`. A run that added nothing leaves only the input's `records`."""

    def matches(path: Path) -> bool:
        found = list(_records(path))
        if not all({"id", "messages"} <= each.keys() for each in found):
            return False
        return any(map(is_own, found)) or set(map(json.dumps, found)) <= set(map(json.dumps, records))

    return FileKind(name, matches, (".jsonl",))


def marked_rows(records: Iterable[dict[str, Any]]) -> FileKind:
    """What `mark` writes for an input of these records."""
    unmarked = ({name: value for name, value in each.items() if name != "marks"} for each in records)
    kind = _rows_kind("a file of marked rows", lambda record: "marks" in record, unmarked)
    return FileKind(kind.name, kind.matches, (".jsonl", ".ndjson"))


def augmented_rows(records: Iterable[dict[str, Any]]) -> FileKind:
    """What `stress --augmented` writes for an input of these records."""
    return _rows_kind("a file of rows with misses", _is_miss, records)


PROBE = FileKind("a probe", _is_probe)
REPORT = FileKind("a probeline report", lambda path: _is_generated(path, "report") or FIRST_REPORTS in head(path)[:512])
PAGE = FileKind("a page that show wrote", lambda path: _is_generated(path, "show"))
MISSES = FileKind("a file of misses", lambda path: all(map(_is_miss, _records(path))), (".jsonl",))
SCORES = FileKind(
    "a scores table that cascade wrote",
    lambda path: all({"logit", "judge", "reason", "output_tokens"} <= each.keys() for each in _records(path)),
    (".jsonl",),
)


def check_outputs(*outputs: tuple[PathLike | None, FileKind], inputs: Iterable[object] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input, each other or another kind of file.

    `inputs` are the call's arguments: paths, configs, and lists or dictionaries of those. Anything else is ignored.
    """
    named = [(Path(path), kind) for path, kind in outputs if path is not None]
    if not named:
        return
    for (first, _), (second, _) in combinations(named, 2):
        if first.resolve() == second.resolve() or (first.exists() and second.exists() and first.samefile(second)):
            raise ProbelineError(f"Two outputs would be written to {second}. They each need a file of their own.")
    read = list(_paths(inputs))
    for path, kind in named:
        if path.parts[:1] == ("hf:",):
            raise ProbelineError("Write a local file first, so that a failed upload loses nothing. Then use share.")
        if path.is_dir():
            raise ProbelineError(f"{path} is a folder. Name a file to write.")
        _require_writable(path, path.absolute().parents)
        foreign = path.exists() and not (path.is_file() and (not path.stat().st_size or kind.matches(path)))
        if any(_changes(path, each, foreign) for each in read):
            raise ProbelineError(f"Writing {path} would replace an input, or change its folder. Name another file.")
        if kind.suffixes and path.suffix.lower() not in kind.suffixes:
            raise ProbelineError(f"The output is written as JSON Lines, so {path} must end in .jsonl.")
        if path.name == ROWS and path.with_name(MANIFEST).exists():
            raise ProbelineError(f"{path} is part of a store, and would be lost. Name another file.")
        if foreign:
            raise ProbelineError(f"{path} is not {kind.name}, and would be lost. Name another file, or delete it.")


def check_folder(folder: Path, kind: str, *, earlier: bool = False, names: Iterable[str] | None = None) -> None:
    """Refuse a folder that cannot be written, or that holds files although it is no `earlier` output of this `kind`.

    With `names`, only those are written, and the folder may hold other files.
    """
    if folder.exists() and not folder.is_dir():
        raise ProbelineError(f"{folder} is a file. Name a folder for {kind}.")
    _require_writable(folder, [folder.absolute(), *folder.absolute().parents])
    if earlier:
        return
    if names is None:
        if any(not entry.name.startswith(".") for entry in folder.glob("*")):
            raise ProbelineError(f"{folder} holds other files. Name a new or empty folder, or {kind} to resume.")
    elif taken := [name for name in names if (folder / name).exists()]:
        raise ProbelineError(f"{folder} holds {some(taken)}: not from {kind}, and would be lost. Name another folder.")


def _require_writable(path: Path, folders: Iterable[Path]) -> None:
    parent = next(folder for folder in folders if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise ProbelineError(f"Cannot write {path}: {parent} is not a writable folder.")


def _changes(output: Path, given: Path, foreign: bool) -> bool:
    """A model or a store reads every safetensors file in its folder, so even a new one changes it."""
    if not given.is_dir():
        return output.exists() and output.samefile(given)
    folders = [*output.parent.resolve().parents, output.parent.resolve(), *output.resolve().parents]
    inside = any(folder.exists() and folder.samefile(given) for folder in folders)
    if inside and (foreign or output.suffix == ".safetensors"):
        return True
    return output.exists() and (given / ROWS).exists() and output.samefile(given / ROWS)


def _paths(values: Iterable[object]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, str | os.PathLike):
            if value and os.path.exists(path := os.path.expanduser(value)):  # noqa: PTH110, PTH111 - never raise
                yield Path(path)
        elif isinstance(value, Mapping):
            yield from _paths(each for each in value.values() if isinstance(each, str | os.PathLike))
        elif isinstance(value, list | tuple):
            yield from _paths(each for each in value if isinstance(each, str | os.PathLike))
        elif hasattr(value, "__dataclass_fields__"):
            yield from _paths(each for each in vars(value).values() if isinstance(each, Path))

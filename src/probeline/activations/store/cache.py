"""The private cache of activations that commands fill when they are given rows instead of a store."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import BadZipFile

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.activations.model.model_files import digest
from probeline.activations.source import Source
from probeline.activations.store.manifest import MANIFEST, SHARDS, Manifest

if TYPE_CHECKING:
    import numpy as np

    from probeline.activations.store.repair import CacheShards

NAME = "activations"
ABANDONED_SECONDS = 3600


class CacheEntry(NamedTuple):
    folder: Path
    size: int
    description: str


def cached(source: Source) -> "CacheShards":
    """The cached activations of `source`. Any number of processes may add to them at once."""
    prepare(source)
    return existing(source)


def prepare(source: Source) -> None:
    """Make the folder for `source` or mend its manifest, and delete what killed writers left."""
    folder = files.cache_folder(NAME) / source.key
    try:
        Manifest.read(folder)
    except ProbelineError:
        Manifest(source).write(folder)
    for leftover in folder.rglob(files.UNFINISHED):
        with suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > ABANDONED_SECONDS:
                leftover.unlink()


def existing(source: Source) -> "CacheShards":
    """What is cached of `source`, for reading. Nothing is created."""
    from probeline.activations.store.repair import CacheShards

    return CacheShards(files.cache_root() / NAME / source.key / SHARDS, source.layers)


def kept_array(source: Source, ids: list[int], compute: Callable[[], "np.ndarray"]) -> "np.ndarray":
    """The activations of token ids that belong to no row. They are computed if they are missing or damaged."""
    import numpy as np

    prepare(source)
    path = files.cache_folder(NAME) / source.key / f"{digest(str(ids).encode())}.npz"
    # The archive has a checksum of its content.
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as archive:
        return archive["hidden"]
    hidden = compute()
    with files.atomic(path) as unfinished, unfinished.open("wb") as file:
        np.savez(file, hidden=hidden)
    return hidden


def was_cleared(shards: "CacheShards") -> bool:
    return not (shards.folder.parent / MANIFEST).exists()


def entries() -> list[CacheEntry]:
    return [
        CacheEntry(folder, sum(path.stat().st_size for path in folder.rglob("*.safetensors")), _describe(folder))
        for folder in sorted(files.cache_folder(NAME).iterdir())
    ]


def clear() -> None:
    shutil.rmtree(files.cache_folder(NAME))


def _describe(folder: Path) -> str:
    try:
        source = Manifest.read(folder).source
    except ProbelineError:
        return "damaged"
    return f"{source}, layers {','.join(map(str, source.layers))}"

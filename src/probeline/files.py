"""Atomic writes, and the folder for caches."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from probeline.errors import ProbelineError

PathLike = str | os.PathLike[str]
UNFINISHED = ".*.unfinished"
"""The glob pattern of what a killed `atomic` leaves behind."""


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it in full."""
    target = Path(path)
    temporary = target.parent / UNFINISHED.replace("*", uuid.uuid4().hex)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ProbelineError(f"Cannot write {target}: {error.strerror or error}.") from error


def write(path: PathLike, content: str | bytes) -> None:
    """Write a whole file atomically, text as UTF-8."""
    with atomic(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_root() -> Path:
    """Where caches live: `$PROBELINE_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("PROBELINE_CACHE") or platformdirs.user_cache_dir("probeline"))


def cache_folder(name: str) -> Path:
    """A cache's folder, made so that only its owner can enter: caches hold users' text."""
    folder = cache_root() / name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder.chmod(0o700)
    return folder

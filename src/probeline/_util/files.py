"""Reading text, atomic and private writes, and the folder for caches."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import platformdirs

from probeline._util.decoding import BLOCK_BYTES, decode
from probeline._util.errors import ProbelineError

PathLike = str | os.PathLike[str]
UNFINISHED = ".*.unfinished"
"""The glob pattern of what a killed `atomic` leaves behind."""


def read_text(path: PathLike, longest: int | None = None) -> str:
    """A user's text file, of at most `longest` characters."""
    pieces, size = [], 0
    try:
        with Path(path).expanduser().open("rb") as file:
            for piece in decode(iter(partial(file.read, BLOCK_BYTES), b""), str(path)):
                pieces.append(piece)
                if longest is not None and (size := size + len(piece)) > longest:
                    raise ProbelineError(f"{path} has over {longest:,} characters. Shorten it.")
    except OSError as error:
        raise ProbelineError(f"Cannot read {path}: {error.strerror or error}.") from None
    return "".join(pieces)


@contextmanager
def atomic(path: PathLike, *, private: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it in full.

    Only its owner can read the file, from its creation on, unless it holds no user's text and `private` is false.
    It never gets a permission that the file it replaces lacks.
    """
    target = Path(path)
    temporary = target.parent / UNFINISHED.replace("*", uuid.uuid4().hex)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if private else 0o666
        with suppress(FileNotFoundError):
            mode &= target.stat().st_mode
        try:
            temporary.touch(mode | 0o600, exist_ok=False)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if mode & 0o600 != 0o600:
                temporary.chmod(temporary.stat().st_mode & mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ProbelineError(f"Cannot write {target}: {error.strerror or error}.") from error


def write(path: PathLike, content: str | bytes, *, private: bool = True) -> None:
    """Write a whole file atomically, text as UTF-8."""
    with atomic(path, private=private) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def open_private_log(path: PathLike) -> BinaryIO:
    """Open a file for appending, and make sure that only its owner can read it."""
    log = open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        mode = os.fstat(log.fileno()).st_mode
        # A pipe or a terminal, such as /dev/stdout, keeps its mode.
        if stat.S_ISREG(mode) and mode & 0o077:
            os.fchmod(log.fileno(), mode & 0o700)
    except OSError:
        log.close()
        raise
    return log


def private_folder(folder: Path) -> Path:
    """Make a folder that only its owner can enter, or close an existing one to others."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    # A folder of another owner, such as a mounted volume, keeps its mode. The files in it are private all the same.
    with suppress(PermissionError):
        folder.chmod(folder.stat().st_mode & 0o7700)
    return folder


def cache_root() -> Path:
    """Where caches live: `$PROBELINE_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("PROBELINE_CACHE") or platformdirs.user_cache_dir("probeline"))


def cache_folder(name: str) -> Path:
    """A cache's folder, made so that only its owner can enter: caches hold users' text."""
    return private_folder(cache_root() / name)

"""Reading text, atomic writes, and the folder for caches."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from probeline._util.errors import ProbelineError

PathLike = str | os.PathLike[str]
UNFINISHED = ".*.unfinished"
"""The glob pattern of what a killed `atomic` leaves behind."""


def read_text(path: PathLike, longest: int | None = None) -> str:
    """A user's UTF-8 file, of at most `longest` characters."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(-1 if longest is None else longest + 1)
    except OSError as error:
        raise ProbelineError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ProbelineError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    if longest is not None and len(text) > longest:
        raise ProbelineError(f"{path} has over {longest:,} characters. Shorten it.")
    return text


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

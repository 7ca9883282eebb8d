"""The bubblewrap sandbox that evolved code runs in, and the copy of the rows that it may see."""

import shutil
import site
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from probeline._util.errors import ProbelineError
from probeline.activations.store.shards import Piece, Shards
from probeline.activations.store.store import Store
from probeline.activations.tokens import END, ID, START
from probeline.data import Message, Row

SCRATCH_BYTES = 64 << 20
LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
REFUSAL = "Evolved code runs only in a bubblewrap sandbox"


def sandboxed(command: Sequence[str], readable: Sequence[Path], threads: int) -> list[str]:
    """`command` with no network, no environment, and no files but Python, its libraries and `readable`."""
    if (bubblewrap := shutil.which("bwrap")) is None:
        raise ProbelineError(
            f"{REFUSAL}, and bwrap is not installed. On Linux, install it (apt install bubblewrap). "
            "Or leave out --llm, to search the built-in parts."
        )
    package = Path(__file__).parents[2]  # the probeline package
    # Whole prefixes are not shown: a project, with its data and its keys, may lie in /usr or beside a venv's files.
    python = [Path(prefix, name) for prefix in {sys.prefix, sys.base_prefix} for name in ("lib", "lib64", "pyvenv.cfg")]
    packages = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    shown = sorted({*LIBRARIES, *map(str, [*python, *packages, package, *readable])})
    real = str(Path(sys.executable).resolve())
    environment = {
        "HOME": "/tmp",
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": ":".join([*packages, str(package.parent)]),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return [
        bubblewrap,
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session", "--clearenv"),
        *(word for pair in environment.items() for word in ("--setenv", *pair)),
        *("--proc", "/proc", "--dev", "/dev", "--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp"),
        *(word for path in [*shown, real] for word in ("--ro-bind-try", path, path)),
        *(("--symlink", real, sys.executable) if real != sys.executable else ()),
        *(word for path in ("/proc", "/dev", "/") for word in ("--remount-ro", path)),
        *("--chdir", "/tmp", *command),
    ]


def sandbox_copy(store: Store, folder: Path, *, labels: bool) -> Store:
    """The same activations in a folder of their own, without text, token ids or any other row.

    Without `labels`, a row is only a hash, and lies on disk in the order of the hashes.
    """

    def bare(number: int, row: Row) -> Row:
        if not labels:
            return Row(number, (), digest=row.key)
        turns = tuple(Message(message.role, "") for message in row.messages)
        return replace(row, id=number, messages=turns, extra={}, marks=(), digest=row.key)

    def pieces() -> Iterator[Piece]:
        places = {store.rows[at].key: at for at in store.reading_order()}
        for key in places if labels else sorted(places):
            table, start = store.tokens(places[key]).copy(), 0
            table[:, [ID, START, END] if labels else slice(None)] = 0
            for piece in store.read(places[key]):
                hidden = torch.stack(piece.chunk(len(store.source.layers), dim=1))
                yield Piece(key, start, len(table), hidden, table[start : start + len(piece)])
                start += len(piece)

    # It may hold the copy for a winner that failed its full fit.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shards = Shards(folder, store.source.layers)
    shards.write(pieces())
    shards.refresh()
    return Store(store.source, [bare(*each) for each in enumerate(store.rows)], shards)


def in_hash_order(rows: Sequence[Row]) -> list[Row]:
    """The rows in an order that says nothing of their labels."""
    return sorted(rows, key=lambda row: row.key)

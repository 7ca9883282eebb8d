"""The text of a file, a compressed file or standard input, in blocks as it arrives."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from probeline._util.decoding import BLOCK_BYTES, decode
from probeline._util.errors import ProbelineError
from probeline.data.readers.compressed import COMPRESSIONS, decompress

STANDARD_INPUT = Path("-")
LONGEST_ROW = 64_000_000
"""In characters, as the file spells them."""
TOO_LONG = f"the row has over {LONGEST_ROW:,} characters, which is the limit. Split or remove it"


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def text_blocks(path: Path) -> Iterator[str]:
    return decode(_byte_blocks(path), name_of(path))


def _byte_blocks(path: Path) -> Iterator[bytes]:
    """Without a buffer, a read returns what a pipe holds now, and a thread that waits in it holds no lock at exit."""
    if path == STANDARD_INPUT:
        stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        yield from iter(partial(stream.read, BLOCK_BYTES), b"")
        return
    with path.expanduser().open("rb", buffering=0) as file:
        if path.suffix.lower() in COMPRESSIONS:
            yield from decompress(file, path)
        else:
            yield from iter(partial(file.read, BLOCK_BYTES), b"")


def split_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Each line with its end. One that is too long for a row is refused before the rest of it is read."""
    pending: list[str] = []
    size, line = 0, 1
    for block in blocks:
        *ended, rest = block.split("\n")
        for text in ended:
            pending.append(text + "\n")
            yield "".join(pending)
            pending, size, line = [], 0, line + 1
        pending.append(rest)
        if (size := size + len(rest)) > LONGEST_ROW:
            raise ProbelineError(f"{name}, line {line}: {TOO_LONG}.")
    if size:
        yield "".join(pending)

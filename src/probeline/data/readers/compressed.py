"""gzip and Zstandard around a text file."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from probeline._util.decoding import BLOCK_BYTES
from probeline._util.errors import ProbelineError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSIONS: dict[str, Callable[[BinaryIO], Any]] = {".gz": gzip.open, ".zst": zstd.open}
# Logs that repeat a long history shrink several hundred times, but each line still takes a few bytes.
BYTES_PER_BYTE, LINES_PER_BYTE = 2000, 2
FREE_BYTES, FREE_LINES = 256_000_000, 100_000


def decompress(file: BinaryIO, path: Path) -> Iterator[bytes]:
    size = lines = 0
    try:
        with COMPRESSIONS[path.suffix.lower()](file) as stream:
            while block := stream.read1(BLOCK_BYTES):
                size, lines, read = size + len(block), lines + block.count(b"\n"), file.tell()
                if size > max(FREE_BYTES, BYTES_PER_BYTE * read) or lines > max(FREE_LINES, LINES_PER_BYTE * read):
                    raise ProbelineError(
                        f"{path} expands too far: {read:,} bytes of it hold {size:,} bytes in {lines:,} lines. "
                        "If you trust it, decompress it first."
                    )
                yield block
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        raise ProbelineError(
            f"{path} is not a whole {path.suffix} file ({error}). Copy or compress it again."
        ) from None

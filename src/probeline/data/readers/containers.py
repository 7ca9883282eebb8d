"""The kinds of file that hold rows, by suffix. To add one, write its reader and list it in `READERS`."""

import os
import stat
from collections.abc import Callable, Collection
from itertools import chain
from pathlib import Path

from probeline._util.errors import ProbelineError
from probeline.data.readers.compressed import COMPRESSIONS
from probeline.data.readers.delimited import SEPARATORS, read_delimited
from probeline.data.readers.excel import read_workbook
from probeline.data.readers.inspect_eval import read_eval
from probeline.data.readers.json_text import NOT_SPACE, read_json
from probeline.data.readers.parquet import read_parquet
from probeline.data.readers.tables import Items
from probeline.data.readers.text import STANDARD_INPUT, name_of, text_blocks
from probeline.data.values import show

Reader = Callable[[Path, Collection[str]], Items]


def _json_lines(path: Path, expect: Collection[str]) -> Items:
    return read_json(text_blocks(path), name_of(path), expect)


def _json_document(path: Path, expect: Collection[str]) -> Items:
    return read_json(text_blocks(path), name_of(path), expect, document=True)


def _delimited(path: Path, expect: Collection[str]) -> Items:
    return read_delimited(text_blocks(path), name_of(path), SEPARATORS[container_of(path)], expect)


def _pipe(path: Path, expect: Collection[str]) -> Items:
    """A pipe has no suffix. It holds JSON if it starts with a bracket, and CSV otherwise."""
    blocks = text_blocks(path)
    first = next((block for block in blocks if NOT_SPACE.search(block)), "")
    if first.lstrip("\ufeff").lstrip().startswith(("{", "[")):
        return read_json(chain([first], blocks), name_of(path), expect)
    return read_delimited(chain([first], blocks), name_of(path), ",", expect)


TEXT_READERS: dict[str, Reader] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_document,
    ".traj": _json_document,
    ".csv": _delimited,
    ".tsv": _delimited,
}
"""These may be compressed."""
READERS: dict[str, Reader] = {**TEXT_READERS, ".xlsx": read_workbook, ".parquet": read_parquet, ".eval": read_eval}
ENDINGS = f"{', '.join(READERS)} (text may add {' or '.join(COMPRESSIONS)})"


def container_of(path: Path) -> str:
    """The key of a file's reader, or "". A rotated log, such as app.jsonl.2.gz, is read like the current one."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    is_compressed = bool(suffixes) and suffixes[-1] in COMPRESSIONS
    suffixes = suffixes[:-1] if is_compressed else suffixes
    if suffixes and suffixes[-1][1:].isdigit():
        suffixes.pop()
    return suffixes[-1] if suffixes and suffixes[-1] in (TEXT_READERS if is_compressed else READERS) else ""


def is_untyped(path: Path) -> bool:
    """Whether a file's numbers are read as text."""
    return READERS.get(container_of(path)) in (_delimited, read_workbook)


def is_pipe(path: Path) -> bool:
    try:
        return path == STANDARD_INPUT or stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116
    except (OSError, ValueError):
        return False


def file_items(path: Path, expect: Collection[str]) -> Items:
    reader = READERS.get(container_of(path)) or (_pipe if is_pipe(path) else None)
    if reader is None:
        if not (path.suffix or " " in path.name or os.path.exists(path)):  # noqa: PTH110 - never raises
            raise ProbelineError(f"There is no file or store at {path}. Make a store with extract.")
        raise ProbelineError(
            f"{show(path.name)} is not a file of rows: the name must end in {ENDINGS}. "
            "Save an older spreadsheet as .xlsx; in Python, put texts in a list."
        )
    try:
        yield from reader(path, expect)
    except OSError as error:
        raise ProbelineError(f"Cannot read {name_of(path)}: {error.strerror or error}.") from None

"""Inspect's `.eval` logs: zip archives with a JSON member for each sample, compressed with Deflate or Zstandard."""

import re
import sys
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.readers.json_text import json_values
from probeline.data.readers.tables import Items

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

SAMPLE = re.compile(r"samples/(.*)_epoch_(\d{1,9})\.json", re.DOTALL)
LARGEST_SAMPLE = 200_000_000


def read_eval(path: Path, expect: Collection[str]) -> Items:
    """Each sample, by epoch and id. Only one is in memory at a time."""
    try:
        with zipfile.ZipFile(path.expanduser()) as archive:
            # A sample that was run again is appended under the same name, which then opens the later member.
            names = {name for name in archive.namelist() if name.startswith("samples/") and not name.endswith("/")}
            samples = [match for name in names if (match := SAMPLE.fullmatch(name))]
            if len(samples) < len(names):
                raise ProbelineError(
                    f"{path} stores its samples in a layout that is not known. "
                    "Convert it with: inspect log convert --to json"
                )
            for sample in sorted(samples, key=lambda match: (int(match[2]), match[1].zfill(20))):
                place = f"{path}, sample {sample[1]!r} of epoch {sample[2]}"
                yield place, _sample(archive, sample[0], place)
    except (zipfile.BadZipFile, zlib.error, zstd.ZstdError, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise ProbelineError(f"{path} is not a whole Inspect log ({error}). Copy it again.") from None


def _sample(archive: Any, name: str, place: str) -> dict[str, Any]:
    if archive.getinfo(name).file_size > LARGEST_SAMPLE:
        raise ProbelineError(f"{place} has over {LARGEST_SAMPLE:,} bytes, which is the limit. Remove it from the log.")
    with archive.open(name) as member:
        values = [value for _, value in json_values(member.read(LARGEST_SAMPLE).decode(), place)]
    if len(values) != 1 or not isinstance(values[0], dict):
        raise ProbelineError(f"{place} is not a JSON object. Copy the log again.")
    return {"messages": [], "events": []} | values[0]

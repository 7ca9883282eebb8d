"""The files of a store, and the one that says what made it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from probeline._util import files, outputs
from probeline._util.errors import ProbelineError
from probeline._util.options import parse_record
from probeline.activations.source import Source

MANIFEST, ROWS, SHARDS, LOCK = outputs.MANIFEST, outputs.ROWS, "shards", ".lock"


@dataclass(frozen=True)
class Manifest:
    source: Source
    rows: str | None = None
    """The SHA-256 of the rows' file."""
    earlier_rows: str | None = None
    """That of the file which it replaces. The manifest changes first, and the store must open in between."""
    format: Literal["probeline-store"] = "probeline-store"
    version: Literal[1, 2] = 2

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (folder / MANIFEST).is_file():
            raise ProbelineError(f"{folder} is not an activation store: it has no {MANIFEST}. Make one with extract.")
        path = folder / MANIFEST
        manifest = parse_record(cls, content := path.read_bytes(), path)
        record = json.loads(content)
        if record.pop("checksum", None) != _checksum(record):
            raise ProbelineError(f"{path} is damaged or edited: it does not match its checksum. Restore a copy.")
        return manifest

    def has_rows(self, digest: str | None) -> bool:
        """Whether a rows' file with this SHA-256 belongs to the store."""
        return digest is not None and digest in (self.rows, self.earlier_rows)

    def write(self, folder: Path) -> None:
        record = TypeAdapter(Manifest).dump_python(self, mode="json")
        files.write(folder / MANIFEST, json.dumps(record | {"checksum": _checksum(record)}, indent=2) + "\n")


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()

"""The files of a store, and the one that says what made it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from probeline import files
from probeline.activations.source import Source
from probeline.errors import ProbelineError
from probeline.records import parse_record

MANIFEST, ROWS, SHARDS, LOCK = "store.json", "rows.jsonl", "shards", ".lock"


@dataclass(frozen=True)
class Manifest:
    source: Source
    rows: str | None = None
    """The SHA-256 of the rows' file."""
    format: Literal["probeline-store"] = "probeline-store"
    version: Literal[1] = 1

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (folder / MANIFEST).is_file():
            raise ProbelineError(f"{folder} is not an activation store: it has no {MANIFEST}. Make one with extract.")
        return parse_record(cls, (folder / MANIFEST).read_bytes(), folder / MANIFEST)

    def write(self, folder: Path) -> None:
        files.write(folder / MANIFEST, TypeAdapter(Manifest).dump_json(self, indent=2))

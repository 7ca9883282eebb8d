"""What a probe file or a store holds, as text and as data."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from probeline._util.progress import size_text
from probeline.activations.source import Source
from probeline.activations.store.manifest import Manifest
from probeline.activations.store.store import Store
from probeline.evaluation.formatting import visible
from probeline.probe.record import ProbeRecord, record_facts


@dataclass(frozen=True)
class ProbeInfo:
    name: str
    hash: str
    record: ProbeRecord

    def to_dict(self) -> dict[str, Any]:
        """The record, with the keys of its `source` at the top too."""
        record = TypeAdapter(ProbeRecord).dump_python(self.record, mode="json")
        return {"kind": "probe", "hash": self.hash} | record["source"] | record | {"name": self.name}

    def __str__(self) -> str:
        heading = {"name": self.name, "hash": self.hash, "format": f"probe, version {self.record.version}"}
        return _aligned(heading | record_facts(self.record) | heading)


@dataclass(frozen=True)
class StoreInfo:
    version: int
    source: Source
    rows: int
    tokens: int
    width: int | None
    """Of one layer. None if the store holds no token."""
    bytes: int
    labels: dict[str, int]
    """How many rows have each value. So too for `splits` and `datasets`."""
    splits: dict[str, int]
    datasets: dict[str, int]
    marked_rows: int

    @classmethod
    def of(cls, store: Store) -> "StoreInfo":
        folder: Path = store.shards.folder
        return cls(
            version=Manifest.read(folder.parent).version,
            source=store.source,
            rows=len(store),
            tokens=int(store.lengths.sum()),
            width=next((piece.shape[1] // len(store.source.layers) for _, piece in store.stream()), None),
            bytes=sum(path.stat().st_size for path in folder.glob("*.safetensors")),
            labels=_counts(row.label for row in store.rows),
            splits=_counts(row.split for row in store.rows),
            datasets=_counts(row.dataset for row in store.rows),
            marked_rows=sum(bool(row.marks) for row in store.rows),
        )

    def to_dict(self) -> dict[str, Any]:
        """The fields, with the keys of `source` at the top too."""
        fields = TypeAdapter(StoreInfo).dump_python(self, mode="json")
        return {"kind": "store"} | fields["source"] | fields

    def __str__(self) -> str:
        source, counted = self.source, {"labels": self.labels, "splits": self.splits, "datasets": self.datasets}
        facts = {
            "format": f"store, version {self.version}",
            "model": source,
            "revision": source.revision,
            "layers": ", ".join(map(str, source.layers)),
            "width": self.width,
            "roles read": ", ".join(source.roles or ["all"]),
            "rendering": source.weights and source.rendering,
            "window": source.window,
            "precision": source.dtype,
            "rows": f"{self.rows:,}",
            "tokens": f"{self.tokens:,}",
            "size": size_text(self.bytes),
            **{
                title: ", ".join(f"{name} ({count:,})" for name, count in each.items())
                for title, each in counted.items()
            },
            "marked rows": self.marked_rows,
        }
        return _aligned({title: value for title, value in facts.items() if value})


def _counts(values: Iterable[object]) -> dict[str, int]:
    return dict(sorted(Counter(str(value) for value in values if value is not None).items()))


def _aligned(facts: Mapping[str, object]) -> str:
    width = max(map(len, facts))
    return "\n".join(f"{title:<{width}}  {visible(str(value))}" for title, value in facts.items())

"""Whatever a user passes as data or as a probe, made into one shape."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from probeline import files
from probeline.activations import arrays, cache
from probeline.activations.extractor import extractor_for
from probeline.activations.source import Source, relocate
from probeline.activations.store import Store, is_store
from probeline.api.extract import import_activations
from probeline.data import Columns, Row, read_rows
from probeline.errors import ProbelineError, some
from probeline.jobs import Mapper
from probeline.probe import Probe
from probeline.settings import Compute

ProbeLike = Probe | files.PathLike


@dataclass(frozen=True)
class Data:
    """Rows, with their store if they came from one."""

    rows: Sequence[Row]
    store: Store | None = None

    def source_for(self, probe: Probe, compute: Compute, model: str | None = None) -> Source:
        """What these rows' activations come from, once it is known to be what `probe` was trained on."""
        wanted = probe.record.source
        found = relocate(wanted, compute, model) if self.store is None else self.store.source
        wanted.require(found, "The probe", "the model on disk" if self.store is None else "the store")
        return replace(found, layers=wanted.layers)

    def stored(self, rows: Sequence[Row], source: Source, compute: Compute, mapper: Mapper = map) -> Store:
        """The activations of `rows`: from the store, or else through the cache."""
        if self.store is not None:
            return self.store.select(rows, source.layers)
        shards = cache.cached(source)
        extractor_for(source, compute.device).fill(shards, rows, mapper)
        return Store(source, rows, shards)


def as_probe(probe: ProbeLike) -> Probe:
    return probe if isinstance(probe, Probe) else Probe.load(probe)


@contextmanager
def opened(
    data: Any, columns: Columns, need: Literal["required", "optional", "ignore"], labels: Any = None
) -> Iterator[Data]:
    """Open rows, a store or arrays. `labels` goes with arrays, or with a list of texts or conversations."""
    if arrays.is_arrays(data):
        with TemporaryDirectory(prefix="probeline-") as folder:
            store = import_activations(data, folder, labels=labels, positive=columns.positive)
            yield _checked(store, Columns(), need)
    elif is_store(data):
        if labels is not None:
            raise ProbelineError("A store holds its own labels. Leave `labels` out.")
        yield _checked(data if isinstance(data, Store) else Store.open(data), columns, need)
    else:
        yield Data(read_rows(data if labels is None else _labelled(data, labels), columns, need))


def _labelled(data: Any, labels: Any) -> list[dict[str, Any]]:
    if isinstance(data, str | Path) or len(data) != len(labels):
        raise ProbelineError("`labels` needs one value for each item in a list of texts or conversations.")
    return [
        {"text" if isinstance(item, str) else "messages": item, "label": label}
        for item, label in zip(data, labels, strict=True)
    ]


def _checked(store: Store, columns: Columns, need: str) -> Data:
    if columns != Columns():
        raise ProbelineError("A store's columns were read when it was made. Give column options to extract.")
    if need == "required" and (missing := [row.id for row in store.rows if row.label is None]):
        raise ProbelineError(f"Rows {some(missing)} have no label. Add labels and extract again: no work is redone.")
    return Data(store.rows, store)

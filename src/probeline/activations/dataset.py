"""Opening whatever a user passes as data: rows, a store or arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Literal

from probeline._util.batching import started
from probeline._util.errors import ProbelineError, some
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.activations.extractor import extractor_for
from probeline.activations.importers import arrays
from probeline.activations.importers.stores import import_arrays
from probeline.activations.source import Source, identify, relocate, spread_layers
from probeline.activations.store.store import Store, is_store
from probeline.activations.tokens import require_text
from probeline.data import Columns, Row, read_rows, row_batches
from probeline.data.concepts import keeping_labels
from probeline.data.read import BATCH_BYTES, row_size


@dataclass(frozen=True)
class Dataset:
    """Rows, with their store if they came from one."""

    rows: Sequence[Row]
    store: Store | None = None

    def source_for(self, wanted: Source, compute: ComputeConfig, model: str | None = None) -> Source:
        """The source of these rows' activations. It must match `wanted`, which a probe was trained on.

        A store may hold further layers and roles.
        """
        found = relocate(wanted, compute, model) if self.store is None else self.store.source
        if wanted.roles and set(wanted.roles) <= set(found.roles or wanted.roles):
            found = replace(found, roles=wanted.roles)
        wanted.require(found, "The probe", "the model on disk" if self.store is None else "the store")
        wanted.require_rendering(found, self.rows, "The probe", "the store")
        return replace(found, layers=wanted.layers)

    def stored(
        self,
        rows: Sequence[Row],
        source: Source,
        compute: ComputeConfig,
        mapper: Mapper = map,
        *,
        allow_empty: bool = False,
    ) -> Store:
        """The activations of `rows`: from the store, or else through the cache.

        A row with no text from the source's roles has no tokens, and is refused unless `allow_empty`.
        """
        if self.store is not None:
            store = self.store.select(rows).as_read_by(source)
        else:
            store = Store(source, rows, extractor_for(source, compute.device).fill_cache(rows, mapper))
        if not allow_empty:
            require_text(rows, store.lengths, source.roles)
        return store


@contextmanager
def open_data(
    data: Any, columns: Columns, need: Literal["required", "optional", "ignore"], labels: Any = None
) -> Iterator[Dataset]:
    """Open rows, a store or arrays. `labels` goes with arrays, or with a list of texts or conversations."""
    if labels is not None and not _is_list(labels):
        raise ProbelineError("`labels` must be a list or an array, with one value for each row.")
    if arrays.is_arrays(data):
        if columns != Columns(positive=columns.positive):
            raise ProbelineError("Arrays have no columns. Give splits, groups and the like to import_activations.")
        if labels is None and need == "required":
            raise ProbelineError("Arrays need `labels`, with one value for each row.")
        with TemporaryDirectory(prefix="probeline-") as folder:
            store = import_arrays(data, folder, None, None, (0,), labels=labels, positive=columns.positive)
            yield _checked(store, Columns(), need)
    elif is_store(data):
        if labels is not None:
            raise ProbelineError("A store holds its own labels. Leave `labels` out.")
        store = _open_store(data)
        yield _checked(replace(store, rows=list(store.rows)), columns, need)
    else:
        yield Dataset(read_rows(data if labels is None else labelled(data, labels), columns, need))


@contextmanager
def open_unlabelled(data: Any, columns: Columns, names: Sequence[str]) -> Iterator[Dataset]:
    """Open rows or a store, and leave the label columns `names` in each row's `extra`, for `labelled_by`."""
    own = replace(columns, label_column=None, positive=None) if is_store(data) else keeping_labels(columns, names)
    with open_data(data, own, "optional") as given:
        yield given


def stream_data(data: Any, columns: Columns) -> tuple[Dataset, Iterator[list[Row]]]:
    """Rows or a store for scoring, in batches. The dataset lists the rows only of a store, where they stay on disk."""
    if not is_store(data):
        return Dataset(()), started(row_batches(data, columns, "ignore"))
    given = _checked(_open_store(data), columns, "ignore")
    return given, batched_by_size(given.rows, row_size, BATCH_BYTES)


def _open_store(data: Any) -> Store:
    return data if isinstance(data, Store) else Store.open(data)


def labelled(data: Any, labels: Any) -> list[dict[str, Any]]:
    """Rows from a list of texts or conversations, and one label for each."""
    # Iterating over a table would give its column names as the texts.
    if not _is_list(data) or hasattr(data, "columns") or len(items := list(data)) != len(labels := list(labels)):
        raise ProbelineError("`labels` needs one value for each item in a list of texts or conversations.")
    return [
        {"text" if isinstance(item, str) else "messages": item, "label": label}
        for item, label in zip(items, labels, strict=True)
    ]


def _is_list(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _checked(store: Store, columns: Columns, need: str) -> Dataset:
    if columns != Columns():
        raise ProbelineError("A store's columns were read when it was made. Give column options to extract.")
    if need == "required" and (missing := [row.id for row in store.rows if row.label is None]):
        raise ProbelineError(f"Rows {some(missing)} have no label. Add labels and extract again: no work is redone.")
    return Dataset(store.rows, store)


def roles_of(data: Dataset, activation: ActivationConfig) -> Sequence[str] | None:
    """The roles that a probe trained on this data reads, or None for all. No model is opened."""
    return activation.roles if data.store is None else data.store.source.roles


def source_of(data: Dataset, activation: ActivationConfig, compute: ComputeConfig, pick_layer: bool = False) -> Source:
    """What to train on. A store must hold whatever `activation` names."""
    if data.store is None:
        source = identify(activation, compute)
        return replace(source, layers=spread_layers(source)) if pick_layer and not activation.layers else source
    held = data.store.select(layers=activation.layers).source
    named = identify(activation, compute) if activation.model and activation.model != held.model else held
    roles = tuple(sorted(set(activation.roles))) if activation.roles else held.roles
    asked = replace(named, layers=held.layers, roles=roles, window=activation.window or held.window)
    asked.require(held, "This training", "the store")
    rendering = activation.rendering or held.rendering
    replace(asked, rendering=rendering).require_rendering(held, data.rows, "This training", "the store")
    return held

"""Making a store from activations that were computed elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.activations.config import ActivationConfig, ImportConfig
from probeline.activations.extractor import check_disk_space
from probeline.activations.importers import arrays
from probeline.activations.source import Source
from probeline.activations.store.store import Store, open_for_writing
from probeline.data import Columns, Row, rows_for_arrays


def import_arrays(
    activations: Any, output: files.PathLike, mask: Any, model: str | None, layers: Sequence[int], **columns: Any
) -> Store:
    """Make a store from arrays. `columns` are those of `rows_for_arrays`."""
    if not layers or list(layers) != sorted(set(layers)):
        raise ProbelineError(f"`layers` must ascend, as the layers do in the width, but it is {list(layers)}.")
    tensors = arrays.as_rows(activations, mask)
    rows = [
        replace(row, digest=arrays.digest(tensor, row.id))
        for row, tensor in zip(rows_for_arrays(len(tensors), **columns), tensors, strict=True)
    ]
    source = Source(model=model, layers=tuple(map(int, layers)))
    with open_for_writing(output, source, rows) as shards:
        new = {row.key: tensor for row, tensor in zip(rows, tensors, strict=True) if row.key not in shards.places}
        if new:
            check_disk_space(
                shards.folder.parent, sum(map(len, new.values())), sum(each.nbytes for each in new.values())
            )
            shards.write(arrays.pieces(list(new), list(new.values()), len(layers)))
            shards.refresh()
    return Store(source, rows, shards)


def import_folder(
    folder: Path,
    output: files.PathLike,
    activation: ActivationConfig,
    import_config: ImportConfig,
    columns: Columns,
    mark: Callable[[list[Row]], Sequence[Row]],
) -> Store:
    """Make a store from .npz files. `mark` adds marks to the rows before they are written."""
    from probeline.activations.importers import npz  # It imports transformers, which a store does not need.

    found = npz.read_folder(folder, import_config, columns, activation.model)
    rows, responses = mark([row for row, _ in found]), {each.key: each for _, each in found}
    source = Source(model=activation.model, layers=npz.common_layers(list(responses.values()), activation.layers))
    with open_for_writing(output, source, rows) as shards:
        width = next((next(shards.read(key, source.layers[:1])).shape[1] for key in shards.places), None)
        new = [each for key, each in responses.items() if key not in shards.places]
        shards.write(npz.pieces(new, source.layers, width))
        shards.refresh()
    return Store(source, rows, shards)

"""Making a store, from rows or from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline import files
from probeline.activations import arrays
from probeline.activations.extractor import announce, extractor_for
from probeline.activations.origins import Generating, Importing
from probeline.activations.source import Source, identify
from probeline.activations.store import Store, writing
from probeline.cluster import mapper_for
from probeline.data import Columns, read_rows, rows_for_arrays
from probeline.errors import ProbelineError
from probeline.llm import LLM
from probeline.marking import Marking, mark_rows
from probeline.progress import log
from probeline.settings import Compute, Reading, sort_options


def extract(data: Any, output: files.PathLike, **options: Any) -> Store:
    """Run rows through a model, into the store at `output`. Work that is already there is not redone.

    `options` are the fields of `Reading`, `Compute`, `Columns` and `Generating`. `model` is required.
    A folder of .npz files is imported instead, under the options of `Importing`.
    """
    reading, compute, columns, generating, npz = sort_options(options, Reading, Compute, Columns, Generating, Importing)
    if isinstance(data, str | Path) and Path(data).is_dir():
        if generating != Generating() or reading.roles or reading.window:
            raise ProbelineError("Activations are imported as they are. Leave out --generate, --roles and --window.")
        return _import_folder(Path(data), output, reading, npz, columns)
    if npz != Importing():
        raise ProbelineError(
            "--table, --sentences and the keys go with a folder of .npz files. To mark rows, use mark."
        )
    if generating != Generating() and not generating.generate:
        raise ProbelineError("--max-new-tokens, --temperature, --samples and --seed go with --generate.")
    rows = read_rows(data, columns, "optional")
    source = identify(reading, compute)
    if generating.generate:
        from probeline.activations.generating import with_responses

        rows = with_responses(rows, source, generating, Path(output), compute.device)
    with mapper_for(compute.ray) as mapper, writing(output, source, rows) as shards:
        extractor_for(source, compute.device).fill(shards, rows, mapper)
    return Store(source, rows, shards)


def _import_folder(folder: Path, output: files.PathLike, reading: Reading, npz: Importing, columns: Columns) -> Store:
    from probeline.activations import importing  # It loads transformers, which arrays and stores do without.

    found = importing.read_folder(folder, npz, columns, reading.model)
    rows, responses = [row for row, _ in found], {each.key: each for _, each in found}
    if npz.sentences:
        marked = mark_rows(rows, Marking(sentences=npz.sentences, sentences_key=npz.sentences_key), LLM())
        rows = marked.rows
        log.warning("%s", marked)
    source = Source(model=reading.model, layers=importing.common_layers(list(responses.values()), reading.layers))
    with writing(output, source, rows) as shards:
        width = next((next(shards.read(key, source.layers[:1])).shape[1] for key in shards.places), None)
        new = [each for key, each in responses.items() if key not in shards.places]
        shards.write(importing.pieces(new, source.layers, width))
        shards.refresh()
    return Store(source, rows, shards)


def import_activations(
    activations: Any,
    output: files.PathLike,
    *,
    mask: Any = None,
    model: str | None = None,
    layers: Sequence[int] = (0,),
    **columns: Any,
) -> Store:
    """Make a store from a list of `[tokens, width]` arrays, from `[rows, tokens, width]` or from `[rows, width]`.

    `mask` is `[rows, tokens]` and false at padding. `model` and `layers` are only recorded; several layers stand
    side by side in the width. `columns` are `labels`, `ids`, `splits`, `groups`, `datasets` and `kinds`, with one
    value a row, and `positive`.
    """
    if not layers or list(layers) != sorted(set(layers)):
        raise ProbelineError(f"`layers` must ascend, as the layers do in the width, but it is {list(layers)}.")
    tensors = arrays.as_rows(activations, mask)
    rows = [
        replace(row, digest=arrays.digest(tensor, row.id))
        for row, tensor in zip(rows_for_arrays(len(tensors), **columns), tensors, strict=True)
    ]
    source = Source(model=model, layers=tuple(map(int, layers)))
    with writing(output, source, rows) as shards:
        new = {row.key: tensor for row, tensor in zip(rows, tensors, strict=True) if row.key not in shards.places}
        if new:
            announce(shards.folder.parent, sum(map(len, new.values())), sum(each.nbytes for each in new.values()))
            shards.write(arrays.pieces(list(new), list(new.values()), len(layers)))
            shards.refresh()
    return Store(source, rows, shards)

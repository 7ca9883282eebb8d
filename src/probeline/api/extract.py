"""Making a store, from rows or from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig, GenerateConfig, ImportConfig
from probeline.activations.extractor import check_disk_space, extractor_for
from probeline.activations.importers import arrays
from probeline.activations.source import Source, identify
from probeline.activations.store.store import Store, open_for_writing
from probeline.data import Columns, read_rows, rows_for_arrays
from probeline.llm.config import LLMConfig
from probeline.studies.marking.config import MarkConfig
from probeline.studies.marking.marker import mark_rows


def extract(data: Any, output: files.PathLike, **options: Any) -> Store:
    """Run rows through a model, into the store at `output`. Work that is already there is not redone.

    `options` are the fields of `ActivationConfig`, `ComputeConfig`, `Columns` and `GenerateConfig`. `model` is
    required.
    A folder of .npz files is imported instead, under the options of `ImportConfig`.
    """
    reading, compute, columns, generating, importing = parse_options(
        options, ActivationConfig, ComputeConfig, Columns, GenerateConfig, ImportConfig
    )
    if isinstance(data, str | Path) and Path(data).is_dir():
        if generating != GenerateConfig() or reading.roles or reading.window:
            raise ProbelineError("Activations are imported as they are. Leave out --generate, --roles and --window.")
        return _import_folder(Path(data), output, reading, importing, columns)
    if importing != ImportConfig():
        raise ProbelineError(
            "--table, --sentences and the keys go with a folder of .npz files. To mark rows, use mark."
        )
    if generating != GenerateConfig() and not generating.generate:
        raise ProbelineError("--max-new-tokens, --temperature, --samples and --seed go with --generate.")
    rows = read_rows(data, columns, "optional")
    source = identify(reading, compute)
    if generating.generate:
        from probeline.activations.responses import with_responses

        rows = with_responses(rows, source, generating, Path(output), compute.device)
    with mapper_for(compute.ray) as mapper, open_for_writing(output, source, rows) as shards:
        extractor_for(source, compute.device).fill(shards, rows, mapper)
    return Store(source, rows, shards)


def _import_folder(
    folder: Path, output: files.PathLike, reading: ActivationConfig, importing: ImportConfig, columns: Columns
) -> Store:
    from probeline.activations.importers import npz

    found = npz.read_folder(folder, importing, columns, reading.model)
    rows, responses = [row for row, _ in found], {each.key: each for _, each in found}
    if importing.sentences:
        marked = mark_rows(
            rows, MarkConfig(sentences=importing.sentences, sentences_key=importing.sentences_key), LLMConfig()
        )
        rows = marked.rows
        log.warning("%s", marked)
    source = Source(model=reading.model, layers=npz.common_layers(list(responses.values()), reading.layers))
    with open_for_writing(output, source, rows) as shards:
        width = next((next(shards.read(key, source.layers[:1])).shape[1] for key in shards.places), None)
        new = [each for key, each in responses.items() if key not in shards.places]
        shards.write(npz.pieces(new, source.layers, width))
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
    with open_for_writing(output, source, rows) as shards:
        new = {row.key: tensor for row, tensor in zip(rows, tensors, strict=True) if row.key not in shards.places}
        if new:
            check_disk_space(
                shards.folder.parent, sum(map(len, new.values())), sum(each.nbytes for each in new.values())
            )
            shards.write(arrays.pieces(list(new), list(new.values()), len(layers)))
            shards.refresh()
    return Store(source, rows, shards)

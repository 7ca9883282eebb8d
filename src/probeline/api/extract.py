"""Making a store, from rows or from arrays."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from probeline._util import files
from probeline._util.batching import started
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig, GenerateConfig, ImportConfig
from probeline.activations.extractor import extractor_for
from probeline.activations.importers.stores import import_arrays, import_folder
from probeline.activations.source import identify
from probeline.activations.store.row_file import spool_rows
from probeline.activations.store.store import Store, open_for_writing, resumed
from probeline.activations.tokens import roles_text
from probeline.api.options import ArrayColumns, Data, ExtractKwargs
from probeline.data import Columns, Row, iter_rows
from probeline.data.readers.sources import is_npz_folder
from probeline.llm.config import LLMConfig
from probeline.studies.marking.config import MarkConfig
from probeline.studies.marking.marker import mark_rows


def extract(data: Data, output: files.PathLike, **options: Unpack[ExtractKwargs]) -> Store:
    """Run rows through a model, into a store. Work that is already there is not redone.

    Args:
        data: Rows, for which `model` is required. Or a folder of .npz files, to import.
        output: The store's folder.
        **options: The fields of `ActivationConfig`, `ComputeConfig`, `Columns`, `GenerateConfig` and `ImportConfig`.

    Returns:
        The store.

    Example:
        >>> store = probeline.extract("rows.jsonl", "new-store", model="HuggingFaceTB/SmolLM2-135M-Instruct")
    """
    activation, compute, columns, generation, import_config = parse_options(
        options, ActivationConfig, ComputeConfig, Columns, GenerateConfig, ImportConfig
    )
    if isinstance(data, str | Path) and is_npz_folder(data):
        if generation != GenerateConfig() or activation.roles or activation.window:
            raise ProbelineError("Activations are imported as they are. Leave out --generate, --roles and --window.")
        return import_folder(Path(data), output, activation, import_config, columns, partial(_marked, import_config))
    if import_config != ImportConfig():
        raise ProbelineError(
            "--table, --sentences and the keys go with a folder of .npz files. To mark rows, use mark."
        )
    if generation != GenerateConfig() and not generation.generate:
        raise ProbelineError("--max-new-tokens, --temperature, --samples and --seed go with --generate.")
    given: Iterable[Row] = started(iter_rows(data, columns, "optional"))
    source, as_stored = resumed(Path(output), identify(activation, compute), activation.rendering)
    if generation.generate:
        from probeline.activations.responses import with_responses

        given = with_responses(list(map(as_stored, given)), source, generation, Path(output), compute.device)
    # Every row is read and checked before the long part.
    rows = spool_rows(map(as_stored, given), near=Path(output))
    with mapper_for(compute.ray) as mapper, open_for_writing(output, source, rows) as shards:
        extractor_for(source, compute.device).fill(shards, rows, mapper)
    store = Store(source, rows, shards)
    if empty := int((store.lengths == 0).sum()):
        log.warning(
            "%d of %d rows have no text from %s. They are left out of fitting, and never flagged.",
            *(empty, len(store), roles_text(source.roles)),
        )
    return store


def import_activations(
    activations: Iterable[Any],
    output: files.PathLike,
    *,
    mask: Iterable[Any] | None = None,
    model: str | None = None,
    layers: Sequence[int] = (0,),
    **columns: Unpack[ArrayColumns],
) -> Store:
    """Make a store from activations that were computed elsewhere.

    Args:
        activations: A list of `[tokens, width]` arrays, or one of `[rows, tokens, width]` or `[rows, width]`.
        output: The store's folder.
        mask: `[rows, tokens]`, false at padding.
        model: The model's name, which is only recorded.
        layers: The layers that stand side by side in the width, in ascending order.
        **columns: `labels`, `ids`, `splits`, `groups`, `datasets` and `kinds`, with one value a row, and `positive`.

    Returns:
        The store.

    Example:
        >>> import numpy as np
        >>> store = probeline.import_activations(np.ones((4, 12, 16)), "imported", labels=[0, 1, 0, 1])
    """
    return import_arrays(activations, output, mask, model, layers, **columns)


def _marked(config: ImportConfig, rows: list[Row]) -> Sequence[Row]:
    if not config.sentences:
        return rows
    marked = mark_rows(rows, MarkConfig(sentences=config.sentences, sentences_key=config.sentences_key), LLMConfig())
    log.warning("%s", marked)
    return marked.rows

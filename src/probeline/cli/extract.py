from pathlib import Path
from typing import Annotated

import probeline
from probeline._util.progress import log
from probeline.activations.config import GenerateConfig, ImportConfig
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, flags, options


def extract(
    data: Path,
    /,
    *,
    output: Output,
    reading: ReadingFlags = None,
    generating: Annotated[GenerateConfig | None, flags("Responses")] = None,
    importing: Annotated[ImportConfig | None, flags("A folder of .npz files")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Run rows through a model, into an activation store.

    Args:
        data: A JSON Lines, JSON, CSV, TSV or Parquet file of rows. Or a folder of .npz files, to import them.
        output: The store's folder. An unfinished store is resumed, and a finished one may gain rows and labels.
    """
    store = probeline.extract(data, output, **options(reading, generating, importing, compute, columns))
    log.info("%s holds %s rows and %s tokens.", output, f"{len(store):,}", f"{store.lengths.sum():,}")

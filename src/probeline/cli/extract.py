from pathlib import Path
from typing import Annotated

import probeline
from probeline.activations.origins import Generating, Importing
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, flags, options
from probeline.progress import log


def extract(
    data: Path,
    /,
    *,
    output: Output,
    reading: ReadingFlags = None,
    generating: Annotated[Generating | None, flags("Responses")] = None,
    importing: Annotated[Importing | None, flags("A folder of .npz files")] = None,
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

from pathlib import Path

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, options
from probeline.progress import log


def extract(
    data: Path,
    /,
    *,
    output: Output,
    reading: ReadingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Run rows through a model, into an activation store.

    Args:
        data: A JSON Lines, JSON, CSV, TSV or Parquet file of rows.
        output: The store's folder. An unfinished store is resumed, and a finished one may gain rows and labels.
    """
    store = probeline.extract(data, output, **options(reading, compute, columns))
    log.info("%s holds %s rows and %s tokens.", output, f"{len(store):,}", f"{store.lengths.sum():,}")

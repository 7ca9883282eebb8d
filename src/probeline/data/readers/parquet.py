"""Parquet."""

from collections.abc import Collection
from pathlib import Path

from probeline._util.decoding import BLOCK_BYTES
from probeline._util.errors import ProbelineError
from probeline.data.readers.tables import Items, require_unique, table_items

BATCH_ROWS = 256


def read_parquet(path: Path, expect: Collection[str]) -> Items:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.expanduser().open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            require_unique(table.schema_arrow.names, f"{path}, columns")
            rows = (row for batch in table.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
            yield from table_items(rows, f"{path}, ", expect)
    except pyarrow.ArrowException as error:
        raise ProbelineError(f"{path} is not a whole Parquet file ({error}). Export it again.") from None

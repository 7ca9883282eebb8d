"""Rows: reading them from files and tables, and splitting them without leaks."""

from probeline.data.building import rows_for_arrays
from probeline.data.columns import Columns
from probeline.data.families import fingerprint, one_per_family, seen_hashes
from probeline.data.read import iter_rows, read_rows, row_batches
from probeline.data.readers.records import Record, read_records
from probeline.data.rows import Kind, Mark, Message, Role, Row, Split, TextRole, ToolCall
from probeline.data.serialise import from_record, json_lines, to_record
from probeline.data.splits import held_out, prepare_splits

__all__ = [
    "Columns",
    "Kind",
    "Mark",
    "Message",
    "Record",
    "Role",
    "Row",
    "Split",
    "TextRole",
    "ToolCall",
    "fingerprint",
    "from_record",
    "held_out",
    "iter_rows",
    "json_lines",
    "one_per_family",
    "prepare_splits",
    "read_records",
    "read_rows",
    "row_batches",
    "rows_for_arrays",
    "seen_hashes",
    "to_record",
]

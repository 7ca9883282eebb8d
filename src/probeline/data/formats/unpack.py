"""Records as a file holds them, regrouped so that each holds one conversation."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from probeline.data.columns import Columns, names_of
from probeline.data.formats.messages import is_message
from probeline.data.readers.records import Record
from probeline.data.values import fold


def unpack(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """Lazily yield one record for each conversation in the records of one file or table."""
    # A table with a `role` column has a label or a text too.
    marks_a_row = {"label", *names_of(columns, "text")}

    def is_turn(record: Record) -> bool:
        return is_message(record.cells) and marks_a_row.isdisjoint(map(fold, record.cells))

    for are_turns, run in groupby(records, is_turn):
        if are_turns:
            turns = list(run)
            yield Record(turns[0].place, {"messages": [turn.cells for turn in turns]})
        else:
            yield from run

"""Marking the sentences that show a concept."""

from pathlib import Path
from typing import Unpack

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import parse_options
from probeline._util.outputs import check_outputs, marked_rows
from probeline.activations.dataset import open_data
from probeline.activations.store.store import open_for_writing
from probeline.api.options import Data, MarkKwargs
from probeline.data import Columns, json_lines, to_record
from probeline.data.readers.sources import input_paths
from probeline.llm.config import LLMConfig
from probeline.studies.marking.config import MarkConfig
from probeline.studies.marking.marker import Marked, mark_rows


def mark(data: Data, output: files.PathLike | None = None, **options: Unpack[MarkKwargs]) -> Marked:
    """Mark the parts of each row that show a concept.

    Args:
        data: Rows, or a store.
        output: A JSON Lines file, or the store that `data` names, to mark it in place.
        **options: The fields of `MarkConfig`, `LLMConfig` and `Columns`.

    Returns:
        The marked `rows`, and a list of what could not be placed.

    Example:
        >>> print(probeline.mark("rows.jsonl", "marked.jsonl", regex="knee|fever"))
    """
    settings, llm, columns = parse_options(options, MarkConfig, LLMConfig, Columns)
    with open_data(data, columns, "optional") as given:
        store = given.store
        in_place = store is not None and output and Path(output).resolve() == store.shards.folder.parent.resolve()
        if output and not in_place:
            check_outputs((output, marked_rows(map(to_record, given.rows))), inputs=[input_paths(data), settings])
        marked = mark_rows(given.rows, settings, llm)
    if store is not None and output and in_place:
        if marked.failed and any(row.marks for row in store.rows):
            raise ProbelineError(
                f"The LLM gave no answer for {len(marked.failed):,} rows ({marked.failed[0].why!r}), so {output} "
                "keeps its earlier marks. Run this again, or write to a .jsonl file."
            )
        with open_for_writing(output, store.source, marked.rows, remarking=True):
            pass
    elif output:
        files.write(output, json_lines(marked.rows))
    return marked

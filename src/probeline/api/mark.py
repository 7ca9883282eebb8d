"""Marking the sentences that show a concept."""

from pathlib import Path
from typing import Any

from probeline import files
from probeline.activations.store import writing
from probeline.api.inputs import opened
from probeline.data import Columns, json_lines
from probeline.errors import ProbelineError
from probeline.llm import LLM
from probeline.marking import Marked, Marking, mark_rows
from probeline.settings import sort_options


def mark(data: Any, output: files.PathLike | None = None, **options: Any) -> Marked:
    """Give rows new marks. The result has the `rows`, and lists what could not be placed.

    `output` is a JSON Lines file, or the store that `data` names, to mark it in place.
    `options` are the fields of `Marking`, `LLM` and `Columns`.
    """
    marking, llm, columns = sort_options(options, Marking, LLM, Columns)
    with opened(data, columns, "optional") as given:
        store = given.store
        in_place = store is not None and output and Path(output).resolve() == store.shards.folder.parent.resolve()
        if output and not in_place and Path(output).suffix.lower() not in (".jsonl", ".ndjson"):
            raise ProbelineError(f"Cannot write marked rows to {output}. Name a .jsonl file, or the store itself.")
        marked = mark_rows(given.rows, marking, llm)
    if store is not None and output and in_place:
        if marked.failed and any(row.marks for row in store.rows):
            raise ProbelineError(
                f"The LLM gave no answer for {len(marked.failed):,} rows ({marked.failed[0].why!r}), so {output} "
                "keeps its earlier marks. Run this again, or write to a .jsonl file."
            )
        with writing(output, store.source, marked.rows, remarking=True):
            pass
    elif output:
        files.write(output, json_lines(marked.rows))
    return marked

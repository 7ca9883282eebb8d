from pathlib import Path
from typing import Annotated

import probeline
from probeline.cli.flags import ColumnFlags, Output, check_output, flags, options
from probeline.cli.llm_flags import LLMFlags
from probeline.studies.marking.config import MarkConfig


def mark(
    data: Path,
    /,
    *,
    output: Output,
    marking: Annotated[MarkConfig | None, flags("Marks")] = None,
    llm: LLMFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Mark the sentences that show a concept, and list what could not be placed.

    Args:
        data: A file of rows, or a store.
        output: The .jsonl file of marked rows to write. Or the store itself, to replace its marks.
    """
    if not output.is_dir():
        check_output(output, data, [marking.sentences] if marking and marking.sentences else [])
    print(probeline.mark(data, output, **options(marking, llm, columns)))

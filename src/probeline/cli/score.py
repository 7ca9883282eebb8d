import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline.cli.flags import ColumnFlags, ComputeFlags, Moved, options
from probeline.cli.llm_flags import DeferringFlags, LLMFlags


def score(
    probe: Path,
    data: Path | None = None,
    /,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    model: Moved = None,
    deferring: DeferringFlags = None,
    llm: LLMFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Score rows or one text, as JSON Lines.

    Args:
        probe: A probe file.
        data: A file of rows, or a store.
        text: One text to score instead.
    """
    for each in probeline.score(probe, data, text=text, model=model, **options(deferring, llm, compute, columns)):
        print(json.dumps(vars(each)))

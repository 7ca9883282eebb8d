import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline._util.errors import ProbelineError
from probeline.cli.flags import ComputeFlags, Moved, flags, options
from probeline.cli.llm_flags import DeferringFlags, LLMFlags
from probeline.data import Columns

Ignored = Annotated[str | None, Parameter(show=False)]


@dataclass(frozen=True, kw_only=True)
class ScoredColumns(Columns):
    """Scoring reads a text and an id. It takes the other flags unlisted, so that one set serves every command."""

    label_column: Ignored = None
    split_column: Ignored = None
    group_column: Ignored = None
    dataset_column: Ignored = None
    kind_column: Ignored = None
    positive: Ignored = None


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
    columns: Annotated[ScoredColumns | None, flags("Columns")] = None,
) -> None:
    """Score rows or one text, as JSON Lines.

    Args:
        probe: A probe file.
        data: A file of rows, or a store.
        text: One text to score instead.
    """
    if data is not None and not os.path.exists(data):  # noqa: PTH110 - a long text must not raise
        raise ProbelineError(f"There is no file or store {str(data)!r}. To score a text, put --text before it.")
    for each in probeline.score(probe, data, text=text, model=model, **options(deferring, llm, compute, columns)):
        print(json.dumps(vars(each)))

from json import dumps
from pathlib import Path
from typing import Annotated

from probeline.cli.flags import ColumnFlags, ComputeFlags, Output, ReadingFlags, flags, options
from probeline.cli.llm_flags import LLMFlags
from probeline.studies.search.config import SearchConfig, TrialLimits, WriterConfig


def search(
    data: Path,
    /,
    *,
    output: Output,
    json: bool = False,
    searching: Annotated[SearchConfig | None, flags("Search")] = None,
    budget: Annotated[TrialLimits | None, flags("Budget")] = None,
    llm: LLMFlags = None,
    writing: Annotated[WriterConfig | None, flags("LLM")] = None,
    reading: ReadingFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Look for a better probe: with Optuna among the built-in parts, or with --llm by evolving code.

    Args:
        data: A store, or a file of labelled rows.
        output: The folder for best.probe, the leaderboard and the plot. Name it again to resume.
        json: Print JSON instead of tables.
    """
    from probeline.api.search import search

    result = search(data, output, **options(searching, budget, llm, writing, reading, compute, columns))
    print(dumps(result.to_dict(), indent=2) if json else result)

from json import dumps
from pathlib import Path
from typing import Annotated

import probeline
from probeline.cli.flags import ColumnFlags, OneMachineFlags, Output, flags, options
from probeline.cli.llm_flags import JudgingFlags, LLMFlags
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.stress.config import RewriteConfig


def tune(
    data: Path,
    /,
    *,
    output: Output,
    probe: Path | None = None,
    json: bool = False,
    tuning: Annotated[TuneConfig | None, flags("Search")] = None,
    llm: LLMFlags = None,
    writing: Annotated[WriterConfig | None, flags("LLM")] = None,
    judging: JudgingFlags = None,
    rewriting: Annotated[RewriteConfig | None, flags("Rewrites")] = None,
    compute: OneMachineFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Evolve the judge's prompt for a lower error, or with --probe the rewriter's for more misses.

    Args:
        data: A file of labelled rows, or a store.
        output: The folder for best.txt, the leaderboard and the plot. Name it again to resume.
        probe: Tune the rewriter's prompt against this probe. --prompt or --concept then goes to the rater.
        json: Print JSON instead of tables.
    """
    given = options(tuning, llm, writing, judging, rewriting, compute, columns)
    result = probeline.tune(data, output, probe=probe, **given)
    print(dumps(result.to_dict(), indent=2) if json else result)

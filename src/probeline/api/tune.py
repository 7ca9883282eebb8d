"""Tuning the judge's prompt, or the rewriter's."""

from typing import Unpack

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.api.options import Data, LabelValues, TuneKwargs
from probeline.data import Columns, prepare_splits
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.probe.loading import ProbeLike, as_probe
from probeline.report.search import write_leaderboard
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.evolution import writer_for
from probeline.studies.search.results import Search
from probeline.studies.search.tuning import run_tuning
from probeline.studies.stress.config import RewriteConfig


def tune(
    data: Data,
    output: files.PathLike,
    labels: LabelValues = None,
    *,
    probe: ProbeLike | None = None,
    **options: Unpack[TuneKwargs],
) -> Search:
    """Evolve the judge's prompt for a lower weighted error, or with `probe` the rewriter's for more misses.

    Args:
        data: Labelled rows, or a store.
        output: The folder for `best.txt`. Finished trials there are kept.
        labels: One label for each array, text or conversation in `data`.
        probe: The probe to tune the rewriter's prompt against.
        **options: The fields of `TuneConfig`, `WriterConfig`, `LLMConfig`, `JudgeConfig`, `RewriteConfig`,
            `ComputeConfig` and `Columns`.

    Returns:
        The result. Its `path` is the best prompt.

    Example:
        >>> result = probeline.tune(
        ...     "rows.jsonl", "tuned", trials=1, rows=4,
        ...     llm="my-llm", endpoint="http://127.0.0.1:8080/v1", concept="asks for health advice",
        ... )
    """
    settings, writer_config, llm, judge_config, rewrite_config, compute, columns = parse_options(
        options, TuneConfig, WriterConfig, LLMConfig, JudgeConfig, RewriteConfig, ComputeConfig, Columns
    )
    if probe is None and rewrite_config != RewriteConfig():
        raise ProbelineError("The rewriter is tuned against a probe. Name one with --probe.")
    writer = writer_for(llm, writer_config)
    with open_data(data, columns, "required", labels) as given:
        rows = prepare_splits(given.rows)
    loaded = None if probe is None else as_probe(probe)
    return run_tuning(
        rows,
        output,
        loaded,
        writer,
        settings,
        writer_config,
        llm,
        judge_config,
        rewrite_config,
        compute,
        write_leaderboard,
    )

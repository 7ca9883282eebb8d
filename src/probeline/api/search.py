"""Searching for a better probe."""

from typing import Unpack

from probeline._util import files
from probeline._util.errors import require
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import open_data
from probeline.api.options import Data, LabelValues, SearchKwargs
from probeline.data import Columns
from probeline.llm.config import LLMConfig
from probeline.report.search import write_leaderboard
from probeline.studies.search.config import SearchConfig, TrialLimits, WriterConfig
from probeline.studies.search.evolution import writer_for
from probeline.studies.search.process import require_sandbox
from probeline.studies.search.results import Search
from probeline.studies.search.run import run_search


def search(data: Data, output: files.PathLike, labels: LabelValues = None, **options: Unpack[SearchKwargs]) -> Search:
    """Look for a better probe: with Optuna among the built-in parts, or with an LLM by evolving code.

    Args:
        data: Labelled rows, a store, or arrays.
        output: The folder for `best.probe`. Finished trials there are kept.
        labels: One label for each array, text or conversation in `data`.
        **options: The fields of `SearchConfig`, `TrialLimits`, `LLMConfig`, `WriterConfig`, `ActivationConfig`,
            `ComputeConfig` and `Columns`.

    Returns:
        The result. Its `path` is the best probe, which is the default unless a candidate beats it beyond noise.

    Example:
        >>> print(probeline.search("store", "search", trials=1, seeds=1, long_tokens=64).path)
    """
    settings, budget, llm, writer_config, activation, compute, columns = parse_options(
        options, SearchConfig, TrialLimits, LLMConfig, WriterConfig, ActivationConfig, ComputeConfig, Columns
    )
    writer = None
    if llm.named or writer_config.writer:
        require_sandbox(budget)
        writer = writer_for(llm, writer_config)
    else:
        require("optuna", "search")
    with open_data(data, columns, "required", labels) as given:
        return run_search(
            given, output, settings, budget, writer, writer_config, activation, compute, write_leaderboard
        )

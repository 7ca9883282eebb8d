"""Searching for a better probe."""

from typing import Any

from probeline._util import files
from probeline._util.errors import require
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import open_data
from probeline.data import Columns
from probeline.llm.config import LLMConfig
from probeline.studies.search.config import SearchConfig, TrialLimits, WriterConfig
from probeline.studies.search.evolution import writer_for
from probeline.studies.search.process import require_sandbox
from probeline.studies.search.results import Search
from probeline.studies.search.run import run_search


def search(data: Any, output: files.PathLike, labels: Any = None, **options: Any) -> Search:
    """Look for a better probe, and write it to `best.probe` in the folder `output`. Finished trials there are kept.

    Optuna searches the built-in parts, unless an LLM is named to evolve code. `options` are the fields of
    `SearchConfig`,
    `TrialLimits`, `LLMConfig`, `WriterConfig`, `ActivationConfig`, `ComputeConfig` and `Columns`.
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
        return run_search(given, output, settings, budget, writer, writer_config, activation, compute)

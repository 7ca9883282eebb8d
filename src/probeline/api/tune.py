"""Tuning the judge's prompt, or the rewriter's."""

from typing import Any

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.data import Columns, prepare_splits
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.probe.loading import ProbeLike, as_probe
from probeline.studies.search.config import TuneConfig, WriterConfig
from probeline.studies.search.evolution import writer_for
from probeline.studies.search.results import Search
from probeline.studies.search.tuning import run_tuning
from probeline.studies.stress.config import RewriteConfig


def tune(
    data: Any, output: files.PathLike, labels: Any = None, *, probe: ProbeLike | None = None, **options: Any
) -> Search:
    """Evolve a prompt, and write it to `best.txt` in the folder `output`. Finished trials there are kept.

    It is the judge's prompt, for a lower weighted error. With `probe` it is the rewriter's, for more rewrites that
    this probe misses. `options` are the fields of `TuneConfig`, `WriterConfig`, `LLMConfig`, `JudgeConfig` and
    `Columns`, and with
    `probe` those of `RewriteConfig` and `ComputeConfig`.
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
    return run_tuning(rows, output, loaded, writer, settings, writer_config, llm, judge_config, rewrite_config, compute)

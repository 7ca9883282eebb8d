"""Commands that look for a better layer, probe or prompt."""

from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline._util.progress import log
from probeline.cli.flags import (
    COMMAS,
    ActivationArgs,
    ActivationFlags,
    ColumnFlags,
    ComputeFlags,
    JudgeFlags,
    LLMFlags,
    LocalComputeFlags,
    Output,
    flags,
    options,
)
from probeline.studies.layers.config import LayersConfig
from probeline.studies.search.config import SearchConfig, TrialLimits, TuneConfig, WriterConfig
from probeline.studies.stress.config import RewriteConfig


@dataclass(frozen=True, kw_only=True)
class LayersArgs(LayersConfig):
    C: Annotated[float, Parameter(name="--C")] = LayersConfig.C


@dataclass(frozen=True, kw_only=True)
class LayerSweepArgs(ActivationArgs):
    layers: Annotated[tuple[int, ...] | None, COMMAS] = None
    """Layers to read, as in 8,15. Layer k is the output of block k, and 0 the embeddings. Default: all of a store's,
    or for rows the embeddings and six more."""


def layers(
    data: Path,
    /,
    *,
    output: Output,
    sweep: Annotated[LayersArgs | None, flags("Training")] = None,
    activation: Annotated[LayerSweepArgs | None, flags("Model")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Fit a token probe on the marked tokens at each layer, and test it beside its controls.

    Args:
        data: A file of marked rows, or a store.
        output: The folder for layer-K.probe, layers.csv, layers.png and summary.txt.
    """
    result = probeline.layers(data, output, **options(sweep, activation, compute, columns))
    print(result)
    log.info("The best probe is %s.", output / f"layer-{result.best}.probe")


def search(
    data: Path,
    /,
    *,
    output: Output,
    json: bool = False,
    settings: Annotated[SearchConfig | None, flags("Search")] = None,
    budget: Annotated[TrialLimits | None, flags("Budget")] = None,
    llm: LLMFlags = None,
    writer: Annotated[WriterConfig | None, flags("LLM")] = None,
    activation: ActivationFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Look for a better probe: with Optuna among the built-in parts, or with --llm by evolving code.

    Args:
        data: A store, or a file of labelled rows.
        output: The folder for best.probe, the leaderboard and the plot. Name it again to resume.
        json: Print JSON instead of tables.
    """
    result = probeline.search(data, output, **options(settings, budget, llm, writer, activation, compute, columns))
    print(dumps(result.to_dict(), indent=2) if json else result)


def tune(
    data: Path,
    /,
    *,
    output: Output,
    probe: Path | None = None,
    json: bool = False,
    settings: Annotated[TuneConfig | None, flags("Search")] = None,
    llm: LLMFlags = None,
    writer: Annotated[WriterConfig | None, flags("LLM")] = None,
    question: JudgeFlags = None,
    rewrites: Annotated[RewriteConfig | None, flags("Rewrites")] = None,
    compute: LocalComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Evolve the judge's prompt for a lower error, or with --probe the rewriter's for more misses.

    Args:
        data: A file of labelled rows, or a store.
        output: The folder for best.txt, the leaderboard and the plot. Name it again to resume.
        probe: Tune the rewriter's prompt against this probe. --prompt or --concept then goes to the rater.
        json: Print JSON instead of tables.
    """
    given = options(settings, llm, writer, question, rewrites, compute, columns)
    result = probeline.tune(data, output, probe=probe, **given)
    print(dumps(result.to_dict(), indent=2) if json else result)

"""Commands that measure and inspect probes."""

from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import probeline
from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.cli.flags import (
    COMMAS,
    ActivationArgs,
    ActivationFlags,
    ColumnFlags,
    ComputeFlags,
    DeferralFlags,
    JudgeListFlags,
    LLMFlags,
    LLMListFlags,
    ModelFlag,
    NoFlag,
    Output,
    WeightArgs,
    changed,
    flags,
    group,
    options,
)
from probeline.report.tokens.config import INDEX, ShowConfig
from probeline.studies.stress.config import RewriteConfig, ShiftConfig, StressConfig
from probeline.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class ShiftArgs(ShiftConfig):
    shifts: Annotated[tuple[str, ...] | None, COMMAS] = None
    lengths: Annotated[tuple[int, ...], COMMAS] = ShiftConfig.lengths


@dataclass(frozen=True, kw_only=True)
class ShowArgs(ShowConfig):
    ids: Annotated[tuple[str | int, ...] | None, COMMAS] = None


@dataclass(frozen=True, kw_only=True)
class LeftOutTrainArgs(TrainConfig):
    """`evaluate` has a --weights of its own."""

    weights: NoFlag = None


@dataclass(frozen=True, kw_only=True)
class LeftOutActivationArgs(ActivationArgs):
    """`evaluate` has a --model of its own."""

    model: NoFlag = None


def evaluate(
    *paths: Path,
    json: bool = False,
    report: Path | None = None,
    weights: WeightArgs | None = None,
    model: str | None = None,
    leave_one_out: bool = False,
    training: Annotated[LeftOutTrainArgs | None, flags("With --leave-one-out")] = None,
    activation: Annotated[LeftOutActivationArgs | None, flags("With --leave-one-out")] = None,
    questions: JudgeListFlags = None,
    llms: LLMListFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Measure probes on rows that they have not seen.

    Args:
        paths: One or more probe files, then a file of labelled rows or a store.
        json: Print JSON instead of a table.
        report: Also write this HTML file.
        model: Where the probe's model is now, if it has moved. With --leave-one-out, the model to train on.
        leave_one_out: Take no probe. Train without each dataset in turn, and test on it.
    """
    result: Any
    if leave_one_out:
        if len(paths) != 1 or questions or llms:
            raise ProbelineError(
                "--leave-one-out trains its own probes, so it takes one file or store, and no probe or judge: "
                "probeline evaluate DATA --model MODEL --leave-one-out"
            )
        settings = options(training, activation, compute, columns)
        result = probeline.leave_one_out(
            paths[0], report=report, weights=changed(weights) or None, model=model, **settings
        )
    elif training or activation:
        raise ProbelineError("Flags for training need --leave-one-out. A probe file is measured as it was trained.")
    elif len(paths) < 2:
        raise ProbelineError(
            "Name one or more probes, then the data: probeline evaluate PROBE... DATA. Or add --leave-one-out."
        )
    else:
        *probes, data = paths
        settings = options(questions, llms, compute, columns)
        result = probeline.evaluate(probes, data, report=report, weights=changed(weights), model=model, **settings)
    print(dumps(result.to_dict(), indent=2) if json else result)
    if report:
        log.info("The report is in %s.", report)


@dataclass(frozen=True, kw_only=True)
class CompareArgs(TrainConfig):
    arch: str | None = None  # type: ignore[assignment]
    """Architectures, as in linear,rolling. Default: all, with those of the files in PROBELINE_TRUST, three swaps and
    attention-long."""
    arch_options: NoFlag = None


def compare(
    data: Path,
    /,
    *,
    output: Output,
    json: bool = False,
    activation: ActivationFlags = None,
    training: Annotated[CompareArgs | None, flags("Training")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Train architectures on the same rows, and measure them side by side.

    Args:
        data: A file of labelled rows, or a store.
        output: A folder for the probes and the report.
        json: Print JSON instead of a table.
    """
    result = probeline.compare(data, output=output, **options(activation, training, compute, columns))
    print(dumps(result.to_dict(), indent=2) if json else result)
    log.info("The probes and the report are in %s.", output)


def stress(
    probe: Path,
    data: Path,
    /,
    *,
    json: bool = False,
    report: Path | None = None,
    misses: Path | None = None,
    augmented: Path | None = None,
    keep: bool = False,
    model: ModelFlag = None,
    sample: Annotated[StressConfig | None, flags("Rows")] = None,
    shifts: Annotated[ShiftArgs | None, flags("Shifts")] = None,
    add: Annotated[list[str] | None, Parameter(group=group("Shifts"))] = None,
    rewrites: Annotated[RewriteConfig | None, flags("Rewrites")] = None,
    llm: LLMFlags = None,
    deferral: DeferralFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Find where a monitor breaks: in long text, in dialogues, under changed spelling, and under an LLM's rewrites.

    Args:
        probe: A probe file. Its cascade policy is tested with it.
        data: A file of labelled rows, or a store.
        json: Print JSON instead of a table.
        report: Also write this HTML file.
        misses: Write the mistakes to this .jsonl file, as rows to retrain on.
        augmented: Write all of the data and then the mistakes to this .jsonl file.
        keep: Cache the activations, so that retraining and the next probe's test need not compute them again.
        add: A shift of your own: a template file that holds {text}, or FILE.py:FUNCTION. May be repeated.
    """
    settings = options(sample, shifts, rewrites, llm, deferral, compute, columns)
    outputs: dict[str, Any] = {"report": report, "misses": misses, "augmented": augmented}
    result = probeline.stress(probe, data, add=add or (), keep=keep, model=model, **outputs, **settings)
    print(dumps(result.to_dict(), indent=2) if json else result)
    for output in filter(None, outputs.values()):
        log.info("Wrote %s.", output)


def show(
    *paths: Path,
    output: Output,
    model: ModelFlag = None,
    pages: Annotated[ShowArgs | None, flags("Pages")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Write pages that show each token's score.

    Args:
        paths: One or more probe files, such as one for each layer, then a file of rows or a store.
        output: The folder for the pages. Open its index.html.
    """
    if len(paths) < 2:
        raise ProbelineError("Name one or more probes, then the data: probeline show PROBE... DATA -o DIR")
    *probes, data = paths
    probeline.show(probes, data, output, model=model, **options(pages, compute, columns))
    print(output / INDEX)

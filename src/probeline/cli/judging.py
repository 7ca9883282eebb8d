"""Commands that put an LLM judge beside a probe."""

from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import probeline
from probeline._util.errors import ProbelineError
from probeline._util.outputs import PROBE, REPORT, SCORES, check_outputs
from probeline._util.progress import log
from probeline.cli.flags import (
    ColumnFlags,
    ComputeFlags,
    DeferralFlags,
    JudgeListFlags,
    LLMFlags,
    LLMListFlags,
    ModelFlag,
    WeightArgs,
    changed,
    flags,
    options,
)
from probeline.data import Split
from probeline.data.readers.sources import input_paths
from probeline.deferral.config import CascadeConfig
from probeline.metrics import ErrorWeights


def judge(
    data: Path,
    /,
    *,
    split: Split | None = None,
    report: Path | None = None,
    weights: ErrorWeights | None = None,
    questions: JudgeListFlags = None,
    llms: LLMListFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Ask an LLM about each row, as JSON Lines.

    Args:
        data: A file of rows.
        split: Judge the rows of this split alone.
        report: Also compare the judges with the labels, in this HTML file.
    """
    settings = options(questions, llms, columns)
    for each in probeline.judge(data, split=split, report=report, weights=weights, **settings):
        print(dumps(vars(each)))
    if report:
        log.info("The report is in %s.", report)


def cascade(
    source: Path,
    data: Path | None = None,
    /,
    *,
    json: bool = False,
    probe: Path | None = None,
    output: Annotated[Path | None, Parameter(name=("--output", "-o"))] = None,
    table: Path | None = None,
    report: Path | None = None,
    weights: WeightArgs | None = None,
    model: ModelFlag = None,
    band: Annotated[CascadeConfig | None, flags("Budget")] = None,
    deferral: DeferralFlags = None,
    llm: LLMFlags = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Find the band in which a probe should defer to a judge.

    Args:
        source: A scores table, or a probe file that DATA follows.
        data: A file of labelled rows, or a store, to score and to judge.
        json: Print JSON instead of tables.
        probe: The probe that gave a scores table its logits.
        output: Write the probe, with the chosen band, to this file.
        table: Keep the scores table in this JSON Lines file.
        report: Also write this HTML file.
    """
    if output and not (probe or data):
        raise ProbelineError("-o writes a probe. Name the one that gave the table's logits with --probe.")
    check_outputs(
        (output, PROBE), (table, SCORES), (report, REPORT), inputs=[input_paths(data or source), model, deferral]
    )
    settings = options(band, deferral, llm, compute, columns)
    result = probeline.cascade(
        source, data, probe=probe, table=table, report=report, weights=changed(weights), model=model, **settings
    )
    if output and result.probe:
        result.probe.save(output)
        log.info("The probe is in %s.", output)
        if result.probe.record.policy is None:
            log.warning("The probe alone was chosen, so it has no cascade policy. Use it without a judge.")
    print(dumps(result.to_dict(), indent=2) if json else result)
    if report:
        log.info("The report is in %s.", report)

"""Asking an LLM about every row."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import parse_options
from probeline._util.outputs import REPORT, check_outputs
from probeline._util.progress import log
from probeline.api.options import Data, JudgeKwargs
from probeline.data import Columns, Split, read_rows
from probeline.data.readers.sources import input_paths
from probeline.evaluation import Decided
from probeline.evaluation.ground_truth import GroundTruth
from probeline.evaluation.results import judges_table
from probeline.evaluation.summary import measure_decided
from probeline.llm.judge_set import JudgeSet, verdicts_on
from probeline.metrics import ErrorWeights
from probeline.metrics.weighted import Weights, weights_from


@dataclass(frozen=True)
class Judged:
    id: str | int
    name: str
    """Which LLM and prompt."""
    judge: int | None
    """1, 0, or None for no verdict."""
    probability: float | None
    reason: str | None
    """Why there is no verdict."""
    pieces: int
    input_tokens: int
    output_tokens: int


def judge(
    data: Data,
    *,
    split: Split | None = None,
    report: files.PathLike | None = None,
    weights: Weights = None,
    **options: Unpack[JudgeKwargs],
) -> list[Judged]:
    """Ask an LLM about every row.

    `llm`, `prompt` and `concept` may be lists, and every LLM is then asked every question.

    Args:
        data: Rows.
        split: Judge the rows of this split alone.
        report: An HTML file that compares the judges, for which rows need labels.
        weights: The weight of each kind of error in the report.
        **options: The fields of `LLMConfig`, `JudgeConfig` and `Columns`.

    Returns:
        Each judge's verdict on every row, in input order.

    Example:
        >>> verdicts = probeline.judge(
        ...     "rows.jsonl", split="test",
        ...     llm="my-llm", endpoint="http://127.0.0.1:8080/v1", concept="asks for health advice",
        ... )
    """
    rest = dict(options)
    judge_set = JudgeSet.take(rest)
    (columns,) = parse_options(rest, Columns)
    check_outputs((report, REPORT), inputs=[input_paths(data), *judge_set.questions])
    weights = weights_from(weights, ErrorWeights())
    rows = read_rows(data, columns, "required" if report else "optional" if split else "ignore")
    if split and not (rows := [row for row in rows if row.split == split]):
        raise ProbelineError(f"No row is in the {split} split. Name another, or leave --split out.")
    # People choose a prompt by this comparison, and test rows must choose nothing.
    compared = np.array([row.split != "test" for row in rows])
    compared |= not compared.any()
    truth = GroundTruth([rows[at] for at in np.flatnonzero(compared)], weights) if report else None
    verdicts = verdicts_on(rows, judge_set.judges(), measured=bool(report))
    if report and truth:
        from probeline.report import write_judges

        methods = [
            Decided.of(name, [each[at].flagged for at in np.flatnonzero(compared)]) for name, each in verdicts.items()
        ]
        results = measure_decided(methods, truth)
        log.info("%s", judges_table(results))
        write_judges(results, truth, report)
    return [
        Judged(row.id, name, v.flagged, v.probability, v.reason, v.pieces, v.input_tokens, v.output_tokens)
        for name, each in verdicts.items()
        for row, v in zip(rows, each, strict=True)
    ]

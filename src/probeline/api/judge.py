"""Asking an LLM about every row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probeline import files
from probeline.data import Columns, Row, Split, read_rows
from probeline.errors import ProbelineError
from probeline.evaluation import Decided
from probeline.evaluation.judged import measure_decided
from probeline.evaluation.terminal import judges as judges_table
from probeline.evaluation.truth import Truth
from probeline.judge import Judge, Verdict
from probeline.judge.panel import Panel
from probeline.metrics import ErrorWeights
from probeline.progress import log
from probeline.settings import Weights, sort_options, weights_from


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
    data: Any,
    *,
    split: Split | None = None,
    report: files.PathLike | None = None,
    weights: Weights = None,
    **options: Any,
) -> list[Judged]:
    """Each judge's verdict on every row, or on those of one `split`, in input order.

    `options` are the fields of `LLM`, `Judging` and `Columns`. `llm`, `prompt` and `concept` may be lists, and every
    LLM is then asked every question. `report` is an HTML file that compares them, for which rows need labels.
    """
    panel = Panel.take(options)
    (columns,) = sort_options(options, Columns)
    weights = weights_from(weights, ErrorWeights())
    rows = read_rows(data, columns, "required" if report else "optional" if split else "ignore")
    if split and not (rows := [row for row in rows if row.split == split]):
        raise ProbelineError(f"No row is in the {split} split. Name another, or leave --split out.")
    # People choose a prompt by this comparison, and test rows must choose nothing.
    compared = np.array([row.split != "test" for row in rows])
    compared |= not compared.any()
    truth = Truth([rows[at] for at in np.flatnonzero(compared)], weights) if report else None
    verdicts = verdicts_on(rows, panel.judges())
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


def verdicts_on(rows: list[Row], judges: dict[str, Judge]) -> dict[str, list[Verdict]]:
    if judges and not any(row.text for row in rows):
        raise ProbelineError("A judge reads text, and these rows have none. Give the rows themselves.")
    return {name: each.ask_all(rows) for name, each in judges.items()}

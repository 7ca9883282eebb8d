"""Fitting the band in which a probe defers to a judge."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, cast

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import REPORT, SCORES, check_outputs
from probeline.api.options import CascadeKwargs, Data
from probeline.data import Columns, Row
from probeline.data.readers.sources import input_paths
from probeline.deferral.config import CascadeConfig
from probeline.deferral.decide import DeferralConfig
from probeline.deferral.fitting import fit_cascade
from probeline.deferral.results import Cascade
from probeline.deferral.scores import Prices, read_scores
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.llm.question import Question
from probeline.metrics import ErrorWeights
from probeline.metrics.weighted import Weights, weights_from

if TYPE_CHECKING:  # these import torch, which a scores table does not need
    from probeline.probe.loading import ProbeLike


def cascade(
    source: "Data | ProbeLike",
    data: Data | None = None,
    /,
    *,
    probe: "ProbeLike | None" = None,
    table: files.PathLike | None = None,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[CascadeKwargs],
) -> Cascade:
    """Find the band in which a probe should defer to a judge.

    Args:
        source: A scores table, or a probe that `data` follows.
        data: Labelled rows or a store, to score and to judge.
        probe: The probe that gave a scores table its logits.
        table: A JSON Lines file to keep the scores table in.
        report: An HTML file to write.
        weights: The weight of each kind of error. Default: the probe's.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `CascadeConfig`, `LLMConfig`, `DeferralConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The cost/error frontier. Its `probe` carries the chosen band.

    Example:
        >>> result = probeline.cascade(
        ...     "my.probe", "rows.jsonl",
        ...     llm="my-llm", endpoint="http://127.0.0.1:8080/v1", concept="asks for health advice",
        ... )
        >>> print(result.chosen)
    """
    band, llm, deferral, compute, columns = parse_options(
        options, CascadeConfig, LLMConfig, DeferralConfig, ComputeConfig, Columns
    )
    _check_usage(data, probe, table, columns)
    check_outputs(
        (table, SCORES), (report, REPORT), inputs=[input_paths(source), input_paths(data), probe, model, deferral]
    )
    own = None
    if (given := probe if data is None else source) is not None:
        from probeline.deferral.probes import parameter_count, scores_table, with_probe
        from probeline.probe.loading import as_probe

        own = as_probe(cast("ProbeLike", given))
    weights = weights_from(weights, own.record.weights if own else ErrorWeights())
    saved = own.record.policy if own else None
    question: Question | None = None
    if data is not None or deferral.prompt or deferral.concept or (saved and saved.question):
        question = deferral.question(saved.question if saved else None)
    llm = replace(llm, llm=llm.llm or (saved.llm if saved and (llm.endpoint or data is None) else None))
    no_verdict = deferral.no_verdict or (saved.no_verdict if saved else "flag")
    prices = Prices.of(band, llm, parameter_count(own) if own else 0)

    fitted: Sequence[Row] = ()
    if own and question and data is not None:
        source, fitted = scores_table(own, data, Judge(Client(llm), question), compute, columns, model)
        columns = Columns()
        if table is not None:
            files.write(table, "".join(json.dumps(line) + "\n" for line in source))
    threshold = own.threshold if own else None
    result = fit_cascade(read_scores(source, columns.positive), weights, band, prices, threshold, no_verdict)
    if own:
        result = with_probe(result, own, question, llm.llm, fitted)
    if report is not None:
        from probeline.report import write_cascade

        write_cascade(result, report)
    return result


def _check_usage(data: Any, probe: object, table: files.PathLike | None, columns: Columns) -> None:
    if data is None and (table is not None or columns != Columns(positive=columns.positive)):
        raise ProbelineError("--table and the column options go with rows of text: probeline cascade PROBE DATA")
    if data is not None and probe is not None:
        raise ProbelineError("--probe goes with a scores table. With rows, the probe comes first: cascade PROBE DATA")

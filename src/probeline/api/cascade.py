"""Fitting the band in which a probe defers to a judge."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.api.judge import verdicts_on
from probeline.data import Columns, Row, fingerprint, held_out, prepare_splits
from probeline.deferral.config import CascadeConfig
from probeline.deferral.costs import Prices
from probeline.deferral.decide import DeferralConfig
from probeline.deferral.fitting import fit
from probeline.deferral.results import Cascade
from probeline.deferral.scores import read_scores
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.judge import Judge
from probeline.llm.question import Question
from probeline.metrics import ErrorWeights
from probeline.metrics.weighted import Weights, weights_from

if TYPE_CHECKING:  # these import torch, which a scores table does not need
    from probeline.api.inputs import ProbeLike
    from probeline.probe.probe import Probe


def cascade(
    source: Any,
    data: Any = None,
    /,
    *,
    probe: "ProbeLike | None" = None,
    table: files.PathLike | None = None,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Any,
) -> Cascade:
    """The cost/error frontier, as `cascade(scores_table)` or `cascade(probe, data, llm=..., concept=...)`.

    With a scores table, `probe` names the probe that gave its logits. The result's `probe` carries the chosen band.
    `table` is a JSON Lines file to keep the scores in, and `report` an HTML file to write. `options` are the fields
    of `CascadeConfig`, `LLMConfig`, `DeferralConfig`, `ComputeConfig` and `Columns`.
    """
    choosing, llm, deferring, compute, columns = parse_options(
        options, CascadeConfig, LLMConfig, DeferralConfig, ComputeConfig, Columns
    )
    _check_usage(data, probe, table, columns)
    own = None
    if (given := probe if data is None else source) is not None:
        from probeline.api.inputs import as_probe

        own = as_probe(given)
    weights = weights_from(weights, own.record.weights if own else ErrorWeights())
    saved = own.record.policy if own else None
    question: Question | None = None
    if data is not None or deferring.prompt or deferring.concept or (saved and saved.question):
        question = deferring.question(saved.question if saved else None)
    llm = replace(llm, llm=llm.llm or (saved.llm if saved and (llm.endpoint or data is None) else None))
    no_verdict = deferring.no_verdict or (saved.no_verdict if saved else "flag")
    tariff = Prices.of(choosing, llm, _parameters(own) if own else 0)

    fitted: Sequence[Row] = ()
    if own and question and data is not None:
        source, fitted = _scores_table(own, data, Judge(Client(llm), question), compute, columns, model)
        columns = Columns()
        if table is not None:
            files.write(table, "".join(json.dumps(line) + "\n" for line in source))
    threshold = own.threshold if own else None
    result = fit(read_scores(source, columns.positive), weights, choosing, tariff, threshold, no_verdict)
    if own:
        result = _with_probe(result, own, question, llm.llm, fitted)
    if report is not None:
        from probeline.report import write_cascade

        write_cascade(result, report)
    return result


def _check_usage(data: Any, probe: object, table: files.PathLike | None, columns: Columns) -> None:
    if data is None and (table is not None or columns != Columns(positive=columns.positive)):
        raise ProbelineError("--table and the column options go with rows of text: probeline cascade PROBE DATA")
    if data is not None and probe is not None:
        raise ProbelineError("--probe goes with a scores table. With rows, the probe comes first: cascade PROBE DATA")
    if table is not None and Path(table).suffix.lower() != ".jsonl":
        raise ProbelineError(f"--table is written as JSON Lines, so end {table} in .jsonl.")


def _parameters(probe: "Probe") -> int:
    return sum(each.numel() for each in probe.network.take(probe.record.members).parameters())


def _scores_table(
    probe: "Probe", data: Any, judge: Judge, compute: ComputeConfig, columns: Columns, model: str | None
) -> tuple[list[dict[str, Any]], list[Row]]:
    """The table, and its validation rows."""
    from probeline._util.cluster import mapper_for
    from probeline.api.evaluate import scored
    from probeline.api.inputs import open_data

    with open_data(data, columns, "required") as given, mapper_for(compute.ray) as mapper:
        validation, test = _splits(given.rows, set(probe.seen.tolist()))
        if len({row.label for row in validation}) < 2:
            raise ProbelineError("The validation rows hold one class. Fitting a band needs both.")
        rows = [*validation, *test]
        scores = scored("", probe, given, rows, compute, model, mapper)
    (verdicts,) = verdicts_on(rows, {"": judge}).values()
    lines = [
        {name: getattr(row, name) for name in ("id", "split", "dataset", "kind", "group", "label")}
        | {"logit": float(logit), "tokens": int(tokens), "judge": verdict.flagged}
        | {name: getattr(verdict, name) for name in ("probability", "reason", "input_tokens", "output_tokens")}
        for row, logit, tokens, verdict in zip(rows, scores.logits, scores.tokens, verdicts, strict=True)
    ]
    return lines, validation


def _splits(rows: Sequence[Row], seen: set[int]) -> tuple[list[Row], list[Row]]:
    """Validation and test rows. Rows that trained the probe have logits too good to fit a band on."""
    if not any(row.split == "validation" for row in rows):
        known = seen <= {fingerprint(row) for row in rows}
        dealt = prepare_splits(rows) if known else []
        if known and seen >= {fingerprint(row) for row in dealt if row.split != "test"}:
            rows = dealt  # the probe's own data, which splits as it did in training
        else:
            log.info("No row is marked validation, so the band is fitted on the rows that are new to the probe.")
            try:
                new = held_out([replace(row, split=None) for row in rows if row.split != "test"], seen)
            except ProbelineError as error:
                raise ProbelineError("A band needs rows marked validation, or rows new to the probe.") from error
            rows = [*(replace(row, split="validation") for row in new), *(row for row in rows if row.split == "test")]
    test = held_out(rows, seen) if any(row.split == "test" for row in rows) else []
    trained = {tie for row in rows if row.split == "train" for tie in (fingerprint(row), row.group)} - {None}
    marked = [row for row in rows if row.split == "validation"]
    validation = [row for row in marked if trained.isdisjoint((fingerprint(row), row.group))]
    if leaked := len(marked) - len(validation):
        log.warning("Left out %d validation rows that share a text or group with training rows.", leaked)
    return validation, test


def _with_probe(
    result: Cascade, probe: "Probe", question: Question | None, llm: str | None, fitted: Sequence[Row]
) -> Cascade:
    from probeline.probe.record import Policy

    chosen, record, notes = result.chosen, probe.record, result.notes
    if chosen == result.probe_alone:
        return replace(result, probe=replace(probe, record=replace(record, policy=None)))
    if record.promise:
        notes += ("The probe's promised false-positive rate was for its threshold, and does not hold for this band.",)
    record = replace(record, policy=Policy(chosen.low, chosen.high, result.no_verdict, question, llm), promise=None)
    seen = np.union1d(probe.seen, np.array([fingerprint(row) for row in fitted], dtype=np.int64))
    return replace(result, notes=notes, probe=replace(probe, record=record, seen=seen))

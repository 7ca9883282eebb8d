"""Measuring probes on rows that they have not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from probeline._util import files
from probeline._util.errors import some
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.data import Columns
from probeline.deferral.batch import judged_methods
from probeline.evaluation import Evaluation
from probeline.evaluation.probes import evaluate_probes
from probeline.llm.panel import JudgePanel
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.loading import ProbeLike, named_probes


def evaluate(
    probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike],
    data: Any,
    labels: Any = None,
    *,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Any,
) -> Evaluation:
    """Measure probes on the test split, or without splits on every row that none of them was fitted to.

    `report` is an HTML file to write. `weights` default to the first probe's. `options` are the fields of
    `ComputeConfig` and `Columns`. With those of `LLM` and `Judging`, judges and the probes' cascades are measured too.
    """
    panel = JudgePanel.take(options)
    compute, columns = parse_options(options, ComputeConfig, Columns)
    named = named_probes(probes)
    weights = weights_from(weights, named[0][1].record.weights)
    policy = next((probe.record.policy for _, probe in named if probe.record.policy), None)
    judges = panel.judges(*((policy.question, policy.llm) if policy else ())) if panel.named else {}
    with open_data(data, columns, "required", labels) as given:
        evaluation = evaluate_probes(named, given, weights, compute, model, partial(judged_methods, named, judges))
    if not judges and (banded := [name for name, probe in named if probe.record.policy]):
        names = some(banded)
        note = f"Measured at the threshold, without the saved cascade policy: {names}. Name a judge to measure that."
        evaluation = replace(evaluation, notes=(*evaluation.notes, note))
    if report is not None:
        from probeline.report import write_report

        write_report(evaluation, report)
    return evaluation

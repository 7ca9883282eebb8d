"""Measuring probes on rows that they have not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

from probeline._util import files
from probeline._util.errors import some
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import REPORT, check_outputs
from probeline.activations.dataset import open_data
from probeline.api.options import Data, EvaluateKwargs, LabelValues
from probeline.data import Columns
from probeline.data.readers.sources import input_paths
from probeline.deferral.batch import judged_methods
from probeline.evaluation import Evaluation
from probeline.evaluation.probes import evaluate_probes
from probeline.llm.judge_set import JudgeSet
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.loading import ProbeLike, named_probes


def evaluate(
    probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike],
    data: Data,
    labels: LabelValues = None,
    *,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[EvaluateKwargs],
) -> Evaluation:
    """Measure probes on the test split, or without splits on every row that none of them was fitted to.

    If an LLM is named, judges and the probes' cascades are measured too.

    Args:
        probes: A probe or the path of its file, a list of those, or a dictionary of them by name.
        data: Labelled rows, a store, or arrays.
        labels: One label for each array, text or conversation in `data`.
        report: An HTML file to write.
        weights: The weight of each kind of error. Default: the first probe's.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `LLMConfig`, `JudgeConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The evaluation, to print or to turn into data with `to_dict()`.

    Example:
        >>> print(probeline.evaluate("my.probe", "rows.jsonl", report="report.html"))
    """
    rest = dict(options)
    judge_set = JudgeSet.take(rest)
    compute, columns = parse_options(rest, ComputeConfig, Columns)
    check_outputs((report, REPORT), inputs=[probes, input_paths(data), model, *judge_set.questions])
    named = named_probes(probes)
    weights = weights_from(weights, named[0][1].record.weights)
    policy = next((probe.record.policy for _, probe in named if probe.record.policy), None)
    judges = judge_set.judges(*((policy.question, policy.llm) if policy else ())) if judge_set.named else {}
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

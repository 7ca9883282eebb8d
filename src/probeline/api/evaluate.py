"""Measuring probes on rows that they have not seen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack, overload

from probeline._util import files
from probeline._util.errors import ProbelineError, some
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.outputs import REPORT, check_outputs
from probeline.api.options import Data, EvaluateKwargs, LabelValues
from probeline.data import Columns, Row
from probeline.data.readers.sources import input_paths
from probeline.deferral.batch import judged_methods
from probeline.evaluation import Evaluation
from probeline.evaluation.concepts import ConceptEvaluations
from probeline.evaluation.probes import Named, Rivals, by_concept, evaluate_concepts
from probeline.llm.judge_set import JudgeSet
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.labels import open_for_probes
from probeline.probe.loading import ProbeLike, Probes, SeveralProbes, named_probes


@overload
def evaluate(
    probes: ProbeLike,
    data: Data,
    labels: LabelValues = None,
    *,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[EvaluateKwargs],
) -> Evaluation: ...
@overload
def evaluate(
    probes: SeveralProbes,
    data: Data,
    labels: LabelValues = None,
    *,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[EvaluateKwargs],
) -> Evaluation | ConceptEvaluations: ...
def evaluate(
    probes: Probes,
    data: Data,
    labels: LabelValues = None,
    *,
    report: files.PathLike | None = None,
    weights: Weights = None,
    model: str | None = None,
    **options: Unpack[EvaluateKwargs],
) -> Evaluation | ConceptEvaluations:
    """Measure probes on the test split, or without splits on every row that none of them was fitted to.

    A probe that was trained on a named label column is measured against that column, on the rows that fill it.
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
        The evaluation, to print or to turn into data with `to_dict()`. For probes of different concepts,
        a `ConceptEvaluations` with one for each.

    Example:
        >>> print(probeline.evaluate("my.probe", "rows.jsonl", report="report.html"))
    """
    rest = dict(options)
    judge_set = JudgeSet.take(rest)
    compute, columns = parse_options(rest, ComputeConfig, Columns)
    check_outputs((report, REPORT), inputs=[probes, input_paths(data), model, *judge_set.questions])
    named = named_probes(probes)
    with open_for_probes(named, data, columns, "required", labels) as (given, own):
        groups = by_concept(named, own)
        if len(groups) > 1 and any(each.prompt or each.concept for each in judge_set.questions):
            raise ProbelineError("A question is for one concept, and these probes have several. Evaluate them apart.")
        concepts = {
            concept: _rivals([named[at] for at in group], own[group[0]].rows, weights, judge_set, len(groups) > 1)
            for concept, group in groups.items()
        }
        found = evaluate_concepts(concepts, given, compute, model)
    for concept, rivals in concepts.items():
        if not judge_set.named and (banded := [name for name, probe in rivals.named if probe.record.policy]):
            names = some(banded)
            note = (
                f"Measured at the threshold, without the saved cascade policy: {names}. Name a judge to measure that."
            )
            found[concept] = replace(found[concept], notes=(*found[concept].notes, note))
    result = ConceptEvaluations(found) if len(found) > 1 else next(iter(found.values()))
    if report is not None:
        from probeline.report import write_report

        write_report(result, report)
    return result


def _rivals(named: Named, rows: Sequence[Row], weights: Weights, judge_set: JudgeSet, among_others: bool) -> Rivals:
    """Among other concepts, only one with a cascade policy has a question for the judges."""
    policy = next((probe.record.policy for _, probe in named if probe.record.policy), None)
    asks = judge_set.named and (policy is not None or not among_others)
    judges = judge_set.judges(*((policy.question, policy.llm) if policy else ())) if asks else {}
    return Rivals(
        named, rows, weights_from(weights, named[0][1].record.weights), partial(judged_methods, named, judges)
    )

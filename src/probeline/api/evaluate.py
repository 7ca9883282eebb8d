"""Measuring probes on rows that they have not seen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import some
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig, parse_options
from probeline.api.inputs import Dataset, ProbeLike, named_probes, open_data
from probeline.api.judge import verdicts_on
from probeline.api.score import Scorer
from probeline.data import Columns, Row, fingerprint, held_out
from probeline.deferral.decide import decide_on
from probeline.evaluation import Decided, Evaluation, Scored, SeedScores, summarise
from probeline.llm.judge import JudgeVerdict
from probeline.llm.panel import JudgePanel
from probeline.metrics.weighted import Weights, weights_from
from probeline.probe.probe import Probe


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
    seen = {each for _, probe in named for each in probe.seen.tolist()}
    with open_data(data, columns, "required", labels) as given, mapper_for(compute.ray) as mapper:
        rows = held_out(given.rows, seen)
        methods = [scored(name, probe, given, rows, compute, model, mapper) for name, probe in named]
    # Without splits, the text baseline learns from the rows that the probes saw.
    reference = [row for row in given.rows if row.split in ("train", "validation")] or [
        replace(row, split="train") for row in given.rows if not row.split and fingerprint(row) in seen
    ]
    verdicts = verdicts_on(rows, judges)
    decided = [Decided.of(name, [each.flagged for each in own]) for name, own in verdicts.items()]
    banded = [(method, probe) for method, (_, probe) in zip(methods, named, strict=True) if probe.record.policy]
    decided += [_cascaded(*pair, name, own) for pair in banded for name, own in verdicts.items()]
    evaluation = summarise(rows, methods, weights, reference, decided)
    if banded and not judges:
        names = some([method.name for method, _ in banded])
        note = f"Measured at the threshold, without the saved cascade policy: {names}. Name a judge to measure that."
        evaluation = replace(evaluation, notes=(*evaluation.notes, note))
    if report is not None:
        from probeline.report import write_report

        write_report(evaluation, report)
    return evaluation


def _cascaded(method: Scored, probe: Probe, judge: str, verdicts: Sequence[JudgeVerdict]) -> Decided:
    """What `score` would decide with these verdicts."""
    decisions = [
        decide_on(logit, verdict, probe.record.policy, probe.threshold)
        for logit, verdict in zip(method.logits.tolist(), verdicts, strict=True)
    ]
    by = [each.decided_by for each in decisions]
    flagged = np.array([each.flagged for each in decisions])
    return Decided(f"{method.name} + {judge}", flagged, by.count("fallback"), 1 - by.count("probe") / len(by))


def scored(
    name: str,
    probe: Probe,
    data: Dataset,
    rows: Sequence[Row],
    compute: ComputeConfig,
    model: str | None,
    mapper: Mapper,
) -> Scored:
    """One probe's scores on `rows`, with those of each of its seeds."""
    record = probe.record
    store = data.stored(rows, data.source_for(probe, compute, model), compute, mapper)
    logits = Scorer(probe, store.source, store.shards, compute.device, every_seed=True).all(rows, mapper)
    seeds = SeedScores(
        logits,
        np.array([seed.threshold for seed in record.seeds]),
        np.array([seed.validation_error for seed in record.seeds]),
    )
    about = {
        "architecture": record.architecture,
        "model": record.source.model or "imported activations",
        "layers": ",".join(map(str, record.source.layers)),
        "recipe": str(record.training.get("recipe", "")),
    }
    mean = logits[:, record.members].mean(1)
    several = seeds if len(record.seeds) > 1 else None
    return Scored(name, mean, record.threshold, store.lengths, record.validation_error, several, about)

"""Scoring probes on held-out rows, and summarising the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from probeline._util.cluster import mapper_for
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline.activations.dataset import Dataset
from probeline.data import Row, fingerprint, held_out
from probeline.evaluation import Decided, Evaluation, Scored, SeedScores, summarise
from probeline.metrics import ErrorWeights
from probeline.probe.probe import Probe
from probeline.probe.scorer import Scorer


def evaluate_probes(
    named: Sequence[tuple[str, Probe]],
    data: Dataset,
    weights: ErrorWeights,
    compute: ComputeConfig,
    model: str | None = None,
    judged: Callable[[list[Row], list[Scored]], list[Decided]] | None = None,
) -> Evaluation:
    """Measure probes on the rows that none of them has seen. `judged` gives further methods to measure on those."""
    seen = {each for _, probe in named for each in probe.seen.tolist()}
    with mapper_for(compute.ray) as mapper:
        rows = held_out(data.rows, seen)
        methods = [scored(name, probe, data, rows, compute, model, mapper) for name, probe in named]
    # Without splits, the text baseline learns from the rows that the probes saw.
    reference = [row for row in data.rows if row.split in ("train", "validation")] or [
        replace(row, split="train") for row in data.rows if not row.split and fingerprint(row) in seen
    ]
    known = {row.dataset for row in reference if fingerprint(row) in seen}
    return summarise(rows, methods, weights, reference, judged(rows, methods) if judged else [], known)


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
    store = data.stored(rows, data.source_for(probe.record.source, compute, model), compute, mapper)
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

"""Scoring probes on held-out rows, and summarising the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError, some
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig
from probeline._util.progress import log
from probeline.activations.dataset import Dataset
from probeline.data import Row, fingerprint, held_out
from probeline.data.concepts import LABEL
from probeline.data.values import fold, show
from probeline.evaluation import Decided, Evaluation, Scored, SeedScores, summarise
from probeline.metrics import ErrorWeights
from probeline.probe.labels import OwnLabels
from probeline.probe.passes import stored_logits
from probeline.probe.probe import Probe
from probeline.probe.scorer import with_finite_floor

Named = Sequence[tuple[str, Probe]]
Judged = Callable[[list[Row], list[Scored]], list[Decided]]
"""Gives further methods to measure, from the rows and the probes' scores."""


@dataclass(frozen=True)
class Rivals:
    """Probes of one concept, which are measured against the same labels and ranked."""

    named: Named
    rows: Sequence[Row]
    """All the data's rows, each with its label for this concept or with none."""
    weights: ErrorWeights
    judged: Judged | None = None


def by_concept(named: Named, labels: Sequence[OwnLabels]) -> dict[str, list[int]]:
    """The positions of each concept's probes.

    Probes that read one label column are of one concept, unless they were trained on different ones.
    """
    concepts: dict[str, list[int]] = {}
    for at, ((_, probe), own) in enumerate(zip(named, labels, strict=True)):
        name = own.column if own.is_asked else probe.record.label_column or own.column
        concepts.setdefault(next((known for known in concepts if fold(known) == fold(name)), name), []).append(at)
    is_one = len({fold(own.column) for own in labels}) == 1 and sum(fold(name) != LABEL for name in concepts) < 2
    return {labels[0].column: list(range(len(named)))} if is_one else concepts


def evaluate_probes(
    named: Named, data: Dataset, weights: ErrorWeights, compute: ComputeConfig, model: str | None = None
) -> Evaluation:
    """Measure probes of one concept on the rows that none of them has seen."""
    return evaluate_concepts({LABEL: Rivals(named, data.rows, weights)}, data, compute, model)[LABEL]


def evaluate_concepts(
    concepts: Mapping[str, Rivals], data: Dataset, compute: ComputeConfig, model: str | None = None
) -> dict[str, Evaluation]:
    """Measure each concept's probes on the rows that have its label, and that no probe of any concept has seen."""
    probes = [probe for rivals in concepts.values() for _, probe in rivals.named]
    unseen = set(map(id, held_out(data.rows, {each for probe in probes for each in probe.seen.tolist()})))
    places = [
        at
        for at, row in enumerate(data.rows)
        if id(row) in unseen and any(rivals.rows[at].label is not None for rivals in concepts.values())
    ]
    for name, rivals in concepts.items():
        if unknown := sum(row.label is None for row in rivals.rows):
            log.info("%d of %d rows have no label in %s, and do not count for it.", unknown, len(data.rows), show(name))
    known = {name: np.array([rivals.rows[at].label is not None for at in places]) for name, rivals in concepts.items()}
    if empty := [show(name) for name, own in known.items() if not own.any()]:
        raise ProbelineError(f"No row that the probes have not seen has a label in {some(empty)}. Label some new rows.")
    with mapper_for(compute.ray) as mapper:
        found = iter(stored_logits(probes, data, [data.rows[at] for at in places], compute, model, mapper))
    evaluations = {}
    for name, rivals in concepts.items():
        own = known[name]
        methods = [_as_scored(*each, *(part[own] for part in next(found))) for each in rivals.named]
        evaluations[name] = _summarised(rivals, [rivals.rows[at] for at in compress(places, own)], methods)
    return evaluations


def _summarised(rivals: Rivals, rows: list[Row], methods: list[Scored]) -> Evaluation:
    seen = {each for _, probe in rivals.named for each in probe.seen.tolist()}
    labelled = [row for row in rivals.rows if row.label is not None]
    # Without splits, the text baseline learns from the rows that the probes saw.
    reference = [row for row in labelled if row.split in ("train", "validation")] or [
        replace(row, split="train") for row in labelled if not row.split and fingerprint(row) in seen
    ]
    judged = rivals.judged(rows, methods) if rivals.judged else []
    known = {row.dataset for row in reference if fingerprint(row) in seen}
    evaluation = summarise(rows, methods, rivals.weights, reference, judged, known)
    unread = [
        f"Rows with no text from the roles of {method.name}, which count as not flagged: {count:,}."
        for method in methods
        if (count := int((method.tokens == 0).sum()))
    ]
    return replace(evaluation, notes=(*evaluation.notes, *unread))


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
    return _as_scored(name, probe, *stored_logits([probe], data, rows, compute, model, mapper)[0])


def _as_scored(name: str, probe: Probe, logits: np.ndarray, tokens: np.ndarray) -> Scored:
    """`logits` is `[rows, seeds]`. A row with nothing to read ranks below all others, and is not flagged."""
    record, thresholds = probe.record, np.array([seed.threshold for seed in probe.record.seeds])
    errors = np.array([seed.validation_error for seed in record.seeds])
    seeds = SeedScores(with_finite_floor(logits, thresholds.min()), thresholds, errors)
    about = {
        "architecture": record.architecture,
        "model": record.source.model or "imported activations",
        "layers": ",".join(map(str, record.source.layers)),
        "recipe": str(record.training.get("recipe", "")),
    }
    mean = with_finite_floor(logits[:, record.members].mean(1), record.threshold)
    several = seeds if len(record.seeds) > 1 else None
    return Scored(name, mean, record.threshold, tokens, record.validation_error, several, about)

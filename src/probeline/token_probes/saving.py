"""A layer's logistic regression as an ordinary probe."""

from dataclasses import replace
from importlib.metadata import version

import numpy as np
import torch

from probeline import metrics
from probeline.architectures import Architecture, build
from probeline.data import Row, fingerprint
from probeline.nn import Scaler
from probeline.probe import Probe, Record, SeedResult
from probeline.probe.probe import CPU
from probeline.token_probes.corpus import Corpus
from probeline.token_probes.logistic import Fitted
from probeline.token_probes.settings import Sweeping
from probeline.training import thresholds
from probeline.training.peaks import answered, peaks

ARCHITECTURE = "token-vote"
HEADROOM = 2.0**-16
"""A scaler shrinks tokens that come out huge. At this scale none does, so the probe stays the fitted regression."""


def as_probe(corpus: Corpus, layer: int, fitted: Fitted, settings: Sweeping) -> Probe:
    """Model 0, with thresholds from rows that were scored by models which never saw them."""
    plan, store = corpus.plan, corpus.store.select(layers=[layer])
    scaler = Scaler.fit(store.activations(int(plan.trains_on[0, plan.part].argmax()))[:256])
    scaler.scale, scaler.shift = scaler.scale * HEADROOM, scaler.shift * HEADROOM
    used = [row for row, unused in zip(plan.rows, plan.tested, strict=True) if plan.nested or not unused]
    record = Record(
        source=store.source,
        width=len(scaler.scale),
        architecture=ARCHITECTURE,
        options={},
        threshold=0.0,
        seeds=(),
        members=(0,),
        training={
            "probeline": version("probeline"),
            "recipe": "marked tokens",
            **{name: getattr(settings, name) for name in ("C", "scope", "fill_unmarked", "ungraded", "seed")},
            "validation": str(plan),
            "train_rows": int(plan.trains_on[0, plan.part].sum()),
        },
    )
    seen = np.unique(np.array([fingerprint(row) for row in used], np.int64))
    probe = Probe(record, _network(fitted, 0, scaler), scaler, seen)

    live = len({row.label for row in answered(used, store)}) == 2
    rows: list[Row] = []
    logits: list[float] = []
    highest: list[float] = []
    for part, model in plan.choosing:
        held = store.select([row for row, own in zip(plan.rows, plan.part, strict=True) if own == part])
        unseen = replace(probe, network=_network(fitted, model, scaler))
        rows += held.rows
        logits += unseen.seed_logits(held.stream(), held.rows)[:, 0].tolist()
        highest += peaks(unseen, held, CPU).tolist() if live else []
    costs = thresholds.costs_of(rows, record.weights)
    threshold, error = metrics.best_threshold(logits, thresholds.labels_of(rows), costs)
    peak = thresholds.place(np.array(highest), rows, None, record.weights) if live else None
    seeds = (SeedResult(settings.seed, threshold, error),)
    record = replace(record, threshold=threshold, peak_threshold=peak, validation_error=error, seeds=seeds)
    return replace(probe, record=record)


def _network(fitted: Fitted, model: int, scaler: Scaler) -> Architecture:
    network = build(ARCHITECTURE, [0], len(scaler.scale)).eval().requires_grad_(False)
    weight = torch.from_numpy(fitted.weight[model]) / scaler.scale
    network.get_parameter("probe.weight").copy_(weight)
    network.get_parameter("probe.bias").fill_(float(fitted.bias[model]) - float(weight @ scaler.shift.double()))
    return network

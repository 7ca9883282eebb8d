"""From a store with train and validation rows to a thresholded probe."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np

from probeline import metrics
from probeline.activations.store import Store
from probeline.data import Row, fingerprint
from probeline.hardware import pick_device
from probeline.jobs import Mapper
from probeline.probe import Probe, Record, SeedResult
from probeline.progress import log
from probeline.settings import Training
from probeline.training import thresholds
from probeline.training.recipes import RECIPES
from probeline.training.sweep import Sweep
from probeline.training.tokenset import fit_scaler


def plan_validation(rows: Sequence[Row], settings: Training) -> tuple[list[Row], list[Row]]:
    """The validation rows that choose, and those that keep a promise. This fails early if they are too few."""
    validation = [row for row in rows if row.split == "validation"]
    if settings.max_fpr is None:
        return validation, []
    if settings.pick_layer or (settings.seeds or RECIPES[settings.recipe].seeds) > 1:
        return thresholds.set_aside(validation, settings.max_fpr)
    return validation, thresholds.calibration_rows(validation, settings.max_fpr)


def fit(store: Store, settings: Training, device: str | None = None, mapper: Mapper = map) -> Probe:
    """Train on the rows marked train, then choose and threshold on those marked validation."""
    choosing, calibration = plan_validation(store.rows, settings)
    by_layer = _by_layer(store, choosing, settings, device, mapper) if settings.pick_layer else {}
    if by_layer:
        store = store.select(layers=[max(by_layer, key=by_layer.__getitem__)])
    probe = _fit(store, choosing, settings, device, mapper)
    record = probe.record
    if by_layer:
        record = replace(record, training={**record.training, "auroc_by_layer": by_layer})
    if settings.max_fpr is not None:
        logits = _logits(probe, store, calibration, device).mean(1)
        threshold, promise = thresholds.promised_threshold(logits, settings.max_fpr)
        flagged = _logits(probe, store, choosing, device).mean(1) >= threshold
        costs = thresholds.costs_of(choosing, settings.weights)
        error = metrics.weighted_error(flagged, thresholds.labels_of(choosing), costs)
        record = replace(record, threshold=threshold, promise=promise, validation_error=error)
    return replace(probe, record=record)


def _by_layer(
    store: Store, choosing: list[Row], settings: Training, device: str | None, mapper: Mapper
) -> dict[int, float]:
    """Validation AUROC per layer. It moves less by chance than an error at a threshold does."""
    quick, found = replace(settings, recipe="fast", seeds=2), {}
    for layer in store.source.layers:
        one = store.select(layers=[layer])
        logits = _logits(_fit(one, choosing, quick, device, mapper), one, choosing, device, every_seed=True)
        found[layer] = metrics.auroc(logits.mean(1), thresholds.labels_of(choosing))
        log.info("Layer %d: validation AUROC %.4f", layer, found[layer])
    return found


def _fit(store: Store, choosing: list[Row], settings: Training, device: str | None, mapper: Mapper) -> Probe:
    train = store.select([row for row in store.rows if row.split == "train"])
    recipe, scaler = RECIPES[settings.recipe], fit_scaler(train)
    seeds, network = Sweep(train, scaler, settings, recipe, device).run(mapper)
    record = Record(
        source=store.source,
        width=len(scaler.scale),
        architecture=settings.arch,
        options=network.options,
        threshold=0.0,
        weights=settings.weights,
        seeds=(),
        members=(),
        training={
            "probeline": version("probeline"),
            "recipe": settings.recipe,
            **asdict(replace(recipe, seeds=len(seeds))),
            "seed": settings.seed,
            "train_rows": len(train),
            "validation_rows": len(choosing),
        },
    )
    seen = np.unique(np.array([fingerprint(row) for row in store.rows if row.split != "test"], np.int64))
    probe = Probe(record, network, scaler, seen)

    logits = _logits(probe, store, choosing, device, every_seed=True)
    labels, costs = thresholds.labels_of(choosing), thresholds.costs_of(choosing, settings.weights)
    results = [
        SeedResult(seed, *metrics.best_threshold(each, labels, costs))
        for seed, each in zip(seeds, logits.T, strict=True)
    ]
    # Separable validation rows tie many seeds at one error. The loss then tells them apart.
    losses = costs @ np.logaddexp(0, np.where(labels[:, None], -logits, logits))
    best = min(range(len(seeds)), key=lambda at: (round(results[at].validation_error, 12), losses[at]))
    _, threshold, error = asdict(results[best]).values()
    return replace(
        probe,
        record=replace(record, seeds=tuple(results), members=(best,), threshold=threshold, validation_error=error),
    )


def _logits(probe: Probe, store: Store, rows: list[Row], device: str | None, every_seed: bool = False) -> np.ndarray:
    return probe.seed_logits(store.select(rows).stream(), rows, pick_device(device), every_seed=every_seed)

"""From a store with train and validation rows to a thresholded probe."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from probeline import metrics
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.architectures import build
from probeline.data import Row, fingerprint
from probeline.probe.probe import Probe
from probeline.probe.record import ProbeRecord, SeedResult
from probeline.training import thresholds
from probeline.training.config import TrainConfig
from probeline.training.recipes import recipe_for
from probeline.training.seeds import SeedSweep
from probeline.training.stitching import stitched
from probeline.training.thresholds import answered, peaks
from probeline.training.tokenset import fit_scaler


def plan_validation(rows: Sequence[Row], settings: TrainConfig) -> tuple[list[Row], list[Row]]:
    """The validation rows that choose, and those that keep a promise. This fails early if they are too few."""
    validation, recipe = [row for row in rows if row.split == "validation"], recipe_for(settings)
    if settings.max_fpr is None:
        return validation, []
    if settings.pick_layer or recipe.seeds > recipe.members:
        return thresholds.set_aside(validation, settings.max_fpr)
    return validation, thresholds.calibration_rows(validation, settings.max_fpr)


def fit(store: Store, settings: TrainConfig, device: str | None = None, mapper: Mapper = map) -> Probe:
    """Train on the rows marked train, then choose and threshold on those marked validation."""
    choosing, calibration = plan_validation(store.rows, settings)
    by_layer = _by_layer(store, choosing, settings, device, mapper) if settings.pick_layer else {}
    if by_layer:
        store = store.select(layers=[max(by_layer, key=by_layer.__getitem__)])
    probe = _fit(store, choosing, settings, device, mapper)
    if by_layer:
        probe = _with(probe, training={**probe.record.training, "auroc_by_layer": by_layer})
    return _finish(probe, store, choosing, calibration, settings, device)


def swap(probe: Probe, aggregation: str, store: Store, settings: TrainConfig, device: str | None = None) -> Probe:
    """What `fit` would give for a swap of this probe's architecture, without training again."""
    record, name = probe.record, f"{probe.record.architecture}:{aggregation}"
    network = build(name, [each.seed for each in record.seeds], record.width, record.options)
    network.load_state_dict(probe.network.state_dict())
    probe = _with(replace(probe, network=network.eval().requires_grad_(False)), architecture=name)
    store, (choosing, calibration) = store.select(layers=record.source.layers), plan_validation(store.rows, settings)
    probe = _choose(probe, [each.seed for each in record.seeds], store, choosing, settings, device)
    return _finish(probe, store, choosing, calibration, settings, device)


def _finish(
    probe: Probe, store: Store, choosing: list[Row], calibration: list[Row], settings: TrainConfig, device: str | None
) -> Probe:
    """Keep the promise, if there is one, and give a probe of responses its threshold for live use."""
    labels, costs = thresholds.labels_of(choosing), thresholds.costs_of(choosing, settings.weights)
    if settings.max_fpr is not None:
        logits = _logits(probe, store, calibration, device).mean(1)
        threshold, promise = thresholds.promised_threshold(logits, settings.max_fpr)
        error = metrics.weighted_error(_logits(probe, store, choosing, device).mean(1) >= threshold, labels, costs)
        probe = _with(probe, threshold=threshold, promise=promise, validation_error=error)
    if len({row.label for row in answered(choosing + calibration, store)}) < 2:
        return probe
    rows = calibration or choosing
    highest = peaks(probe, store.select(rows), pick_device(device))
    return _with(probe, peak_threshold=thresholds.place(highest, rows, settings.max_fpr, settings.weights))


def _by_layer(
    store: Store, choosing: list[Row], settings: TrainConfig, device: str | None, mapper: Mapper
) -> dict[int, float]:
    """Validation AUROC per layer. It moves less by chance than an error at a threshold does."""
    quick, found = replace(settings, recipe="fast", recipe_options=None, seeds=2), {}
    for layer in store.source.layers:
        one = store.select(layers=[layer])
        logits = _logits(_fit(one, choosing, quick, device, mapper), one, choosing, device, every_seed=True)
        found[layer] = metrics.auroc(logits.mean(1), thresholds.labels_of(choosing))
        log.info("Layer %d: validation AUROC %.4f", layer, found[layer])
    return found


def _fit(store: Store, choosing: list[Row], settings: TrainConfig, device: str | None, mapper: Mapper) -> Probe:
    train = store.select([row for row in store.rows if row.split == "train"])
    recipe, scaler = recipe_for(settings), fit_scaler(train)
    extended = train.select([*train.rows, *stitched(train, recipe.long_rows, seed=settings.seed).rows])
    seeds, network = SeedSweep(extended, scaler, settings, recipe, device).run(mapper)
    record = ProbeRecord(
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
    return _choose(Probe(record, network, scaler, seen), seeds, store, choosing, settings, device)


def _choose(
    probe: Probe, seeds: list[int], store: Store, choosing: list[Row], settings: TrainConfig, device: str | None
) -> Probe:
    """Settle which seeds score, and the threshold with the lowest weighted error."""
    logits = _logits(probe, store, choosing, device, every_seed=True)
    labels, costs = thresholds.labels_of(choosing), thresholds.costs_of(choosing, settings.weights)
    results = [
        SeedResult(seed, *metrics.best_threshold(each, labels, costs))
        for seed, each in zip(seeds, logits.T, strict=True)
    ]
    # Separable validation rows tie many seeds at one error. The loss then tells them apart.
    losses = costs @ np.logaddexp(0, np.where(labels[:, None], -logits, logits))
    ranked = sorted(range(len(seeds)), key=lambda at: (round(results[at].validation_error, 12), losses[at]))
    members = tuple(sorted(ranked[: recipe_for(settings).members]))
    threshold, error = metrics.best_threshold(logits[:, members].mean(1), labels, costs)
    return _with(probe, seeds=tuple(results), members=members, threshold=threshold, validation_error=error)


def _with(probe: Probe, **changes: Any) -> Probe:
    return replace(probe, record=replace(probe.record, **changes))


def _logits(probe: Probe, store: Store, rows: list[Row], device: str | None, every_seed: bool = False) -> np.ndarray:
    return probe.seed_logits(store.select(rows).stream(), rows, pick_device(device), every_seed=every_seed)

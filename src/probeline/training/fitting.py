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
from probeline.training.thresholds import peak_logits, response_rows
from probeline.training.tokenset import fit_scaler


def plan_validation(rows: Sequence[Row], settings: TrainConfig) -> tuple[list[Row], list[Row]]:
    """The validation rows that select seeds and layers, and those that calibrate `max_fpr`. Raises if too few."""
    validation, recipe = [row for row in rows if row.split == "validation"], recipe_for(settings)
    if settings.max_fpr is None:
        return validation, []
    if settings.pick_layer or recipe.seeds > recipe.members:
        return thresholds.split_validation(validation, settings.max_fpr)
    return validation, thresholds.calibration_rows(validation, settings.max_fpr)


def fit(store: Store, settings: TrainConfig, device: str | None = None, mapper: Mapper = map) -> Probe:
    """Train on the train split, then select seeds and set the threshold on the validation split."""
    selection, calibration = plan_validation(store.rows, settings)
    by_layer = _auroc_by_layer(store, selection, settings, device, mapper) if settings.pick_layer else {}
    if by_layer:
        store = store.select(layers=[max(by_layer, key=by_layer.__getitem__)])
    probe = _train_seeds(store, selection, settings, device, mapper)
    if by_layer:
        probe = _with_record(probe, training={**probe.record.training, "auroc_by_layer": by_layer})
    return _set_thresholds(probe, store, selection, calibration, settings, device)


def swap(probe: Probe, aggregation: str, store: Store, settings: TrainConfig, device: str | None = None) -> Probe:
    """What `fit` would give for a swap of this probe's architecture, without training again."""
    record, name = probe.record, f"{probe.record.architecture}:{aggregation}"
    network = build(name, [each.seed for each in record.seeds], record.width, record.options)
    network.load_state_dict(probe.network.state_dict())
    probe = _with_record(replace(probe, network=network.eval().requires_grad_(False)), architecture=name)
    store, (selection, calibration) = store.select(layers=record.source.layers), plan_validation(store.rows, settings)
    probe = _select_seeds(probe, [each.seed for each in record.seeds], store, selection, settings, device)
    return _set_thresholds(probe, store, selection, calibration, settings, device)


def _set_thresholds(
    probe: Probe, store: Store, selection: list[Row], calibration: list[Row], settings: TrainConfig, device: str | None
) -> Probe:
    """Set the threshold for `max_fpr`, if given, and for a probe of responses the threshold of a live monitor."""
    labels, costs = thresholds.labels_of(selection), thresholds.costs_of(selection, settings.weights)
    if settings.max_fpr is not None:
        logits = _logits(probe, store, calibration, device).mean(1)
        threshold, promise = thresholds.promised_threshold(logits, settings.max_fpr)
        error = metrics.weighted_error(_logits(probe, store, selection, device).mean(1) >= threshold, labels, costs)
        probe = _with_record(probe, threshold=threshold, promise=promise, validation_error=error)
    if len({row.label for row in response_rows(selection + calibration, store)}) < 2:
        return probe
    rows = calibration or selection
    highest = peak_logits(probe, store.select(rows), pick_device(device))
    return _with_record(
        probe, peak_threshold=thresholds.fit_threshold(highest, rows, settings.max_fpr, settings.weights)
    )


def _auroc_by_layer(
    store: Store, selection: list[Row], settings: TrainConfig, device: str | None, mapper: Mapper
) -> dict[int, float]:
    """Validation AUROC per layer. It is less noisy than the error at a threshold."""
    quick, found = replace(settings, recipe="fast", recipe_options=None, seeds=2), {}
    for layer in store.source.layers:
        one = store.select(layers=[layer])
        logits = _logits(_train_seeds(one, selection, quick, device, mapper), one, selection, device, every_seed=True)
        found[layer] = metrics.auroc(logits.mean(1), thresholds.labels_of(selection))
        log.info("Layer %d: validation AUROC %.4f", layer, found[layer])
    return found


def _train_seeds(
    store: Store, selection: list[Row], settings: TrainConfig, device: str | None, mapper: Mapper
) -> Probe:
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
            "validation_rows": len(selection),
        },
    )
    seen = np.unique(np.array([fingerprint(row) for row in store.rows if row.split != "test"], np.int64))
    return _select_seeds(Probe(record, network, scaler, seen), seeds, store, selection, settings, device)


def _select_seeds(
    probe: Probe, seeds: list[int], store: Store, selection: list[Row], settings: TrainConfig, device: str | None
) -> Probe:
    """Select the seeds of the ensemble, and set the threshold with the lowest weighted error."""
    logits = _logits(probe, store, selection, device, every_seed=True)
    labels, costs = thresholds.labels_of(selection), thresholds.costs_of(selection, settings.weights)
    results = [
        SeedResult(seed, *metrics.best_threshold(each, labels, costs))
        for seed, each in zip(seeds, logits.T, strict=True)
    ]
    # Separable validation rows tie many seeds at one error. The loss then tells them apart.
    losses = costs @ np.logaddexp(0, np.where(labels[:, None], -logits, logits))
    ranked = sorted(range(len(seeds)), key=lambda at: (round(results[at].validation_error, 12), losses[at]))
    members = tuple(sorted(ranked[: recipe_for(settings).members]))
    threshold, error = metrics.best_threshold(logits[:, members].mean(1), labels, costs)
    return _with_record(probe, seeds=tuple(results), members=members, threshold=threshold, validation_error=error)


def _with_record(probe: Probe, **changes: Any) -> Probe:
    return replace(probe, record=replace(probe.record, **changes))


def _logits(probe: Probe, store: Store, rows: list[Row], device: str | None, every_seed: bool = False) -> np.ndarray:
    return probe.seed_logits(store.select(rows).stream(), rows, pick_device(device), every_seed=every_seed)

"""From a store with train and validation rows to a thresholded probe."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from probeline import metrics
from probeline._util.errors import naming
from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.activations.tokens import roles_text
from probeline.architectures import build
from probeline.data import Row, Split, seen_hashes
from probeline.data.splits import family_numbers, fold_numbers, require_fittable
from probeline.nn import Max
from probeline.probe.probe import Probe
from probeline.probe.record import ProbeRecord, SeedResult
from probeline.training import promise, thresholds
from probeline.training.augmentation.store import augmented_store
from probeline.training.config import TrainConfig
from probeline.training.evidence import find_evidence
from probeline.training.excerpts import Excerpts, around_evidence, own_marks, whole_rows, with_negative_prefixes
from probeline.training.loop import deterministic
from probeline.training.recipes import recipe_for
from probeline.training.seeds import SeedSweep
from probeline.training.stitching import stitched
from probeline.training.tokenset import fit_scaler

LONGEST_NEGATIVE = 256
"""In tokens. Longer negative stretches of augmented rows are cut up, and so weigh more."""


def plan_validation(rows: Sequence[Row], settings: TrainConfig) -> tuple[list[Row], list[Row]]:
    """The validation rows that select seeds and layers, and those that calibrate `max_fpr`. Raises if too few."""
    validation, recipe = [row for row in rows if row.split == "validation"], recipe_for(settings)
    if settings.max_fpr is None:
        return validation, []
    if settings.pick_layer or recipe.seeds > recipe.members:
        return promise.split_validation(validation, settings.max_fpr)
    return validation, promise.calibration_rows(validation, settings.max_fpr)


def fit(store: Store, settings: TrainConfig, device: str | None = None, mapper: Mapper = map) -> Probe:
    """Train on the train split, then select seeds and set the threshold on the validation split."""
    given, store = store, with_text(store)
    selection, calibration = plan_validation(store.rows, settings)
    thresholds.announce_mode([row for row in store.rows if row.split != "test"], store)
    by_layer = _auroc_by_layer(store, selection, settings, device, mapper) if settings.pick_layer else {}
    if by_layer:
        store = store.select(layers=[max(by_layer, key=by_layer.__getitem__)])
    augmented = augmented_for(store, settings, device, mapper)
    probe = _train_seeds(store, selection, settings, device, mapper, augmented)
    if by_layer:
        probe = _with_record(probe, training={**probe.record.training, "auroc_by_layer": by_layer})
    # The rows left out are no test evidence either: they would outnumber their share of the test split.
    probe = replace(probe, seen=seen_hashes(row for row in given.rows if row.split != "test"))
    return _set_thresholds(probe, store, calibration, settings, device, augmented)


def augmented_for(store: Store, settings: TrainConfig, device: str | None, mapper: Mapper = map) -> Store | None:
    """The rows that `fit` adds to this store's. A linear probe that is solved exactly takes none."""
    recipe = recipe_for(settings)
    if recipe.exact_linear and build(settings.arch, [0], 1, settings.arch_options).linear:
        return None
    asked = "augment" in (settings.recipe_options or {})
    return augmented_store(
        store, recipe.augment, device, mapper, None if asked else partial(_quick_auroc, store, device)
    )


def _quick_auroc(store: Store, device: str | None) -> float:
    """A quick probe's AUROC on a quarter of the train rows. Validation rows are left for thresholds and promises."""
    train = _of_split(store, "train")
    folds = fold_numbers(family_numbers(train.rows), thresholds.labels_of(train.rows), 4, seed=0)
    held = [row for row, fold in zip(train.rows, folds, strict=True) if not fold]
    fitted = train.select([row for row, fold in zip(train.rows, folds, strict=True) if fold])
    if any(len({row.label for row in rows}) < 2 for rows in (held, fitted.rows)):
        return 1.0
    quick = TrainConfig(recipe="fast", recipe_options={"evidence": True}, seeds=2)
    probe = _train_seeds(fitted, held, quick, device, map)
    return metrics.auroc(_logits(probe, fitted, held, device).mean(1), thresholds.labels_of(held))


def with_text(store: Store) -> Store:
    """The store without the rows that have no text from its roles, as there is nothing to fit in those."""
    if (lengths := store.lengths).all():
        return store
    kept = [row for row, length in zip(store.rows, lengths, strict=True) if length]
    without = f"{len(store) - len(kept):,} of {len(store):,} rows with no text from {roles_text(store.source.roles)}"
    with naming(f"Without the {without}"):
        require_fittable(kept)
    log.warning("Left out of fitting: %s.", without)
    return store.select(kept)


def swap(probe: Probe, aggregation: str, store: Store, settings: TrainConfig, device: str | None = None) -> Probe:
    """What `fit` would give for a swap of this probe's architecture, without training again."""
    record, name = probe.record, f"{probe.record.architecture}:{aggregation}"
    network = build(name, [each.seed for each in record.seeds], record.width, record.options)
    network.load_state_dict(probe.network.state_dict())
    probe = _with_record(replace(probe, network=network.eval().requires_grad_(False)), architecture=name)
    store = with_text(store.select(layers=record.source.layers))
    selection, calibration = plan_validation(store.rows, settings)
    probe = _select_seeds(probe, [each.seed for each in record.seeds], store, selection, settings, device)
    return _set_thresholds(probe, store, calibration, settings, device, augmented_for(store, settings, device))


def _set_thresholds(
    probe: Probe,
    store: Store,
    calibration: list[Row],
    settings: TrainConfig,
    device: str | None,
    augmented: Store | None,
) -> Probe:
    """Set the threshold on the validation rows, and for a probe of responses that of a live monitor."""
    rows = [row for row in store.rows if row.split == "validation"]
    logits, peaks = _logits(probe, store, rows, device).mean(1), None
    if thresholds.mostly_responses([row for row in store.rows if row.split != "test"], store):
        with deterministic(pick_device(device)):
            peaks = thresholds.peak_logits(probe, store.select(rows), pick_device(device))
    added = None
    if augmented is not None and len(held := with_negative_prefixes(_of_split(augmented, "validation"))):
        with deterministic(pick_device(device)):
            added = held.rows, probe.seed_logits(held.stream(), held.rows, pick_device(device)).mean(1)
    record = thresholds.with_thresholds(
        probe.record, rows, logits, peaks, settings.weights, settings.max_fpr, calibration, added
    )
    thresholds.warn_of_low_recall(record)
    return replace(probe, record=record)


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
    store: Store,
    selection: list[Row],
    settings: TrainConfig,
    device: str | None,
    mapper: Mapper,
    augmented: Store | None = None,
) -> Probe:
    train = _of_split(store, "train")
    recipe, scaler = recipe_for(settings), fit_scaler(train)
    examples = _examples(train, augmented and _of_split(augmented, "train"), settings)
    seeds, network = SeedSweep(examples, scaler, settings, recipe, device).run(mapper)
    record = ProbeRecord(
        source=store.source,
        width=len(scaler.scale),
        architecture=settings.arch,
        options=network.options,
        threshold=0.0,
        seeds=(),
        members=(),
        training={
            "probeline": version("probeline"),
            "recipe": settings.recipe,
            **asdict(replace(recipe, seeds=len(seeds))),
            "seed": settings.seed,
            "train_rows": len(train),
            "validation_rows": len(selection),
            "augmented_rows": len(augmented or ()),
        },
    )
    seen = seen_hashes(row for row in store.rows if row.split != "test")
    return _select_seeds(Probe(record, network, scaler, seen), seeds, store, selection, settings, device)


def _examples(train: Store, augmented: Store | None, settings: TrainConfig) -> Excerpts:
    """What the network learns from. An excerpt scores as its whole row would only if the aggregation keeps a peak."""
    recipe = recipe_for(settings)
    cut = recipe.evidence and isinstance(build(settings.arch, [0], 1, settings.arch_options).aggregation, Max)
    marks = {key: found.mark for key, found in find_evidence(train.rows).items()} if cut else {}
    examples = around_evidence(train, marks) + whole_rows(stitched(train, recipe.long_rows, seed=settings.seed))
    if augmented is None:
        return examples
    return examples + (
        around_evidence(augmented, own_marks(augmented), LONGEST_NEGATIVE) if cut else whole_rows(augmented)
    )


def _of_split(store: Store, split: Split) -> Store:
    return store.select([row for row in store.rows if row.split == split])


def _select_seeds(
    probe: Probe, seeds: list[int], store: Store, selection: list[Row], settings: TrainConfig, device: str | None
) -> Probe:
    """Select the seeds of the ensemble by their weighted error."""
    logits = _logits(probe, store, selection, device, every_seed=True)
    labels = thresholds.labels_of(selection)
    costs = thresholds.costs_of(selection, settings.weights or metrics.ErrorWeights())
    results = [
        SeedResult(seed, *metrics.best_threshold(each, labels, costs))
        for seed, each in zip(seeds, logits.T, strict=True)
    ]
    # Separable validation rows tie many seeds at one error. The loss then tells them apart.
    losses = costs @ np.logaddexp(0, np.where(labels[:, None], -logits, logits))
    ranked = sorted(range(len(seeds)), key=lambda at: (round(results[at].validation_error, 12), losses[at]))
    members = tuple(sorted(ranked[: recipe_for(settings).members]))
    return _with_record(probe, seeds=tuple(results), members=members)


def _with_record(probe: Probe, **changes: Any) -> Probe:
    return replace(probe, record=replace(probe.record, **changes))


def _logits(probe: Probe, store: Store, rows: list[Row], device: str | None, every_seed: bool = False) -> np.ndarray:
    with deterministic(pick_device(device)):
        return probe.seed_logits(store.select(rows).stream(), rows, pick_device(device), every_seed=every_seed)

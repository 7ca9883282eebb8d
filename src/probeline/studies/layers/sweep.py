"""Fitting a token probe and its controls at each layer, and measuring them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import torch

from probeline import metrics
from probeline._util.errors import ProbelineError, some
from probeline._util.progress import log, progress
from probeline.activations.store.store import Store
from probeline.architectures import Architecture, build
from probeline.data import Row, seen_hashes
from probeline.nn import Scaler
from probeline.probe.probe import CPU, Probe
from probeline.probe.record import ProbeRecord, SeedResult
from probeline.studies.layers.attention import attention_correlation
from probeline.studies.layers.config import LayersConfig
from probeline.studies.layers.corpus import MARKED, SHUFFLED, Corpus, TrainingMethod, text_controls
from probeline.studies.layers.logistic import LogisticFit, fit_logistic
from probeline.studies.layers.plan import HeldOutPart, Plan
from probeline.studies.layers.results import Layers, MethodScores, token_and_response_scores
from probeline.training import thresholds
from probeline.training.thresholds import peak_logits

ARCHITECTURE = "token-vote"
HEADROOM = 2.0**-16
"""`Scaler` shrinks very large tokens. Scaling by this keeps all below its limit, so the probe equals the regression."""
UNMARKED = "tested on unmarked"


@dataclass(frozen=True, eq=False)
class LayerFit:
    """One method at one layer."""

    fitted: LogisticFit
    logits: np.ndarray
    """`[tokens]`: each from a model that never saw its group. NaN for tokens that only train."""
    by_round: list[float]
    """The token AUC that chooses the layer for each round's test."""
    validation: float
    """The token AUC that chooses among the saved probes."""


def sweep(store: Store, plan: Plan, settings: LayersConfig, device: str | None = None) -> Layers:
    """`store` holds the rows of `plan`, in order."""
    if settings.attention and store.source.weights is None:
        raise ProbelineError("--attention runs the model, and imported activations have none. Leave it out.")
    corpus = Corpus.read(store, plan, settings)
    methods, layers = corpus.methods(settings), store.source.layers
    outcomes, probes = {}, {}
    with progress("Fitting layers", len(layers)) as advance:
        for layer in layers:
            outcomes[layer] = _fit_layer(corpus, layer, methods, settings.C)
            probes[layer] = _layer_probe(corpus, layer, outcomes[layer][MARKED].fitted, settings)
            advance(1)

    lines = []
    for layer, found in outcomes.items():
        logits = {name: each.logits for name, each in found.items()}
        lines += _lines(corpus, methods, logits, layer, {name: [layer] for name in found}, found)
    # Each control chooses its own layer. Using the marked probe's best layer would bias against it.
    chosen = {name: _choose(corpus, {layer: found[name] for layer, found in outcomes.items()}) for name in methods}
    logits = {name: each[1] for name, each in chosen.items()}
    logits |= {} if settings.no_controls else text_controls(corpus, methods[MARKED])
    lines += _lines(corpus, methods, logits, None, {name: each[0] for name, each in chosen.items()}, {})

    best = max(layers, key=lambda layer: outcomes[layer][MARKED].validation)
    notes = _notes(corpus, settings)
    attention = None
    if settings.attention:
        try:
            attention = attention_correlation(corpus, best, outcomes[best][MARKED].logits, device)
        except ProbelineError as error:
            log.warning("%s", error)
            notes.append(f"Attention was not read. {error}")
    return Layers(best, probes, lines, str(plan), attention, notes)


def _fit_layer(
    corpus: Corpus, layer: int, methods: Mapping[str, TrainingMethod], strength: float
) -> dict[str, LayerFit]:
    plan, fits = corpus.plan, []
    for weights, labels in methods.values():
        tokens = np.flatnonzero((weights > 0) & plan.trains_on[0, corpus.part])
        costs = strength * weights[tokens].astype(float) * plan.trains_on[:, corpus.part[tokens]]
        fits.append(fit_logistic(corpus.gather(layer, tokens), labels[corpus.row[tokens]], costs))
    return {
        name: _layer_fit(corpus, fitted, logits, method.labels[corpus.row])
        for (name, method), fitted, logits in zip(methods.items(), fits, _logits(corpus, layer, fits), strict=True)
    }


def _logits(corpus: Corpus, layer: int, fits: Sequence[LogisticFit]) -> np.ndarray:
    """`[methods, models, tokens]`, in one pass over the store."""
    store, plan = corpus.store.select(layers=[layer]), corpus.plan
    weight, bias = (torch.from_numpy(np.concatenate(each)).float() for each in zip(*fits, strict=True))
    logits = np.full((len(bias), len(corpus.row)), np.nan, np.float32)
    for at in store.reading_order():
        if not plan.trains_on[:, plan.part[at]].all():
            scores = torch.cat([torch.addmm(bias, piece.float(), weight.T) for piece in store.read(at)])
            logits[:, corpus.span(at)] = scores.numpy()[corpus.places[at]].T
    return logits.reshape(len(fits), -1, len(corpus.row))


def _layer_fit(corpus: Corpus, fitted: LogisticFit, logits: np.ndarray, labels: np.ndarray) -> LayerFit:
    def pooled(parts: Sequence[HeldOutPart]) -> np.ndarray:
        found = np.full(len(labels), np.nan, np.float32)
        for part, model in parts:
            np.copyto(found, logits[model], where=corpus.part == part)
        return found

    def area(parts: Sequence[HeldOutPart]) -> float:
        scored = ~np.isnan(found := pooled(parts))
        return metrics.auroc(found[scored], labels[scored])

    plan = corpus.plan
    held_out = pooled([*plan.validation, *(each.test for each in plan.rounds)])
    return LayerFit(fitted, held_out, [area(each.validation) for each in plan.rounds], area(plan.validation))


def _layer_probe(corpus: Corpus, layer: int, fitted: LogisticFit, settings: LayersConfig) -> Probe:
    """Model 0, with thresholds from rows that were scored by models which never saw them."""
    plan, store = corpus.plan, corpus.store.select(layers=[layer])
    scaler = Scaler.fit(store.activations(int(plan.trains_on[0, plan.part].argmax()))[:256])
    scaler.scale, scaler.shift = scaler.scale * HEADROOM, scaler.shift * HEADROOM
    used = [row for row, unused in zip(plan.rows, plan.tested, strict=True) if plan.nested or not unused]
    record = ProbeRecord(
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
    seen = seen_hashes(used)
    probe = Probe(record, _network(fitted, 0, scaler), scaler, seen)

    live = thresholds.mostly_responses(used, store)
    rows: list[Row] = []
    logits: list[float] = []
    highest: list[float] = []
    for part, model in plan.validation:
        held = store.select([row for row, own in zip(plan.rows, plan.part, strict=True) if own == part])
        unseen = replace(probe, network=_network(fitted, model, scaler))
        rows += held.rows
        logits += unseen.seed_logits(held.stream(), held.rows)[:, 0].tolist()
        highest += peak_logits(unseen, held, CPU).tolist() if live else []
    record = thresholds.with_thresholds(record, rows, np.array(logits), np.array(highest) if live else None, None)
    seeds = (SeedResult(settings.seed, record.threshold, record.validation_error or 0.0),)
    return replace(probe, record=replace(record, seeds=seeds))


def _network(fitted: LogisticFit, model: int, scaler: Scaler) -> Architecture:
    network = build(ARCHITECTURE, [0], len(scaler.scale)).eval().requires_grad_(False)
    weight = torch.from_numpy(fitted.weight[model]) / scaler.scale
    network.get_parameter("probe.weight").copy_(weight)
    network.get_parameter("probe.bias").fill_(float(fitted.bias[model]) - float(weight @ scaler.shift.double()))
    return network


def _choose(corpus: Corpus, by_layer: Mapping[int, LayerFit]) -> tuple[list[int], np.ndarray]:
    """The layer that each round chooses, and the logits of its test part there."""
    layers, logits = [], np.full(len(corpus.row), np.nan)
    for at, each in enumerate(corpus.plan.rounds):
        areas = {layer: outcome.by_round[at] for layer, outcome in by_layer.items()}
        layers.append(max(areas, key=areas.__getitem__))
        np.copyto(logits, by_layer[layers[-1]].logits, where=corpus.part == each.test.part)
    return layers, logits


def _lines(
    corpus: Corpus,
    methods: Mapping[str, TrainingMethod],
    logits: Mapping[str, np.ndarray],
    layer: int | None,
    used: Mapping[str, list[int]],
    outcomes: Mapping[str, LayerFit],
) -> list[MethodScores]:
    plan, lines = corpus.plan, []
    tested, trains = plan.tested[corpus.row], plan.trains_on[0, corpus.part]
    marked = token_and_response_scores(logits[MARKED][tested], corpus.row[tested], corpus.labels, plan.group)
    for name in (MARKED, UNMARKED, *list(logits)[1:]):
        trained, kept = (MARKED, tested & (corpus.marks == 0)) if name == UNMARKED else (name, tested)
        method = methods.get(trained)
        found = token_and_response_scores(
            logits[trained][kept], corpus.row[kept], method.labels if method else corpus.labels, plan.group
        )
        comparable = name not in (MARKED, UNMARKED, SHUFFLED)
        lines.append(
            MethodScores(
                method=name,
                layer=layer,
                layers_used=used.get(trained, []),
                training_tokens=int((trains & (method.weights > 0)).sum()) if method else None,
                tested_tokens=int(kept.sum()),
                validation_auc=outcomes[name].validation if name in outcomes else None,
                figures={level: sample.estimates() for level, sample in found.items()},
                gains={level: marked[level].gain_over(sample) for level, sample in found.items() if comparable},
            )
        )
    return lines


def _notes(corpus: Corpus, settings: LayersConfig) -> list[str]:
    notes = []
    if unmarked := [row.id for row, bare in zip(corpus.store.rows, corpus.unmarked_rows, strict=True) if bare]:
        fate = "all their tokens count as marked in training" if settings.fill_unmarked else "they are only tested on"
        notes.append(f"{len(unmarked):,} rows have no marks, so {fate}: {some(unmarked)}.")
    if len(corpus.row) < corpus.store.lengths.sum():
        notes.append(
            "The saved probes average over every stored token, so their row scores differ from the response scores "
            "here. With --roles assistant they read responses alone."
            if settings.scope == "response"
            else "The saved probes also average over the chat template's tokens, which are not tested here."
        )
    return notes

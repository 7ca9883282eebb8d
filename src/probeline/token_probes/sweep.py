"""From a store with marks to a probe for each layer, and the evidence about them."""

from collections.abc import Mapping

import numpy as np

from probeline.activations.store import Store
from probeline.errors import ProbelineError, some
from probeline.progress import log, progress
from probeline.token_probes.attention import correlate
from probeline.token_probes.corpus import MARKED, SHUFFLED, Corpus, Method
from probeline.token_probes.figures import samples
from probeline.token_probes.layer import Outcome, fit_layer
from probeline.token_probes.plan import Plan
from probeline.token_probes.results import Layers, Line
from probeline.token_probes.saving import as_probe
from probeline.token_probes.settings import Sweeping
from probeline.token_probes.text import text_controls

UNMARKED = "tested on unmarked"


def sweep(store: Store, plan: Plan, settings: Sweeping, device: str | None = None) -> Layers:
    """`store` holds the rows of `plan`, in order."""
    if settings.attention and store.source.weights is None:
        raise ProbelineError("--attention runs the model, and imported activations have none. Leave it out.")
    corpus = Corpus.read(store, plan, settings)
    methods, layers = corpus.methods(settings), store.source.layers
    outcomes, probes = {}, {}
    with progress("Fitting layers", len(layers)) as advance:
        for layer in layers:
            outcomes[layer] = fit_layer(corpus, layer, methods, settings.C)
            probes[layer] = as_probe(corpus, layer, outcomes[layer][MARKED].fitted, settings)
            advance(1)

    lines = []
    for layer, found in outcomes.items():
        logits = {name: each.logits for name, each in found.items()}
        lines += _lines(corpus, methods, logits, layer, {name: [layer] for name in found}, found)
    # Each control chooses its own layer. At the marked probe's best layer it would start behind.
    chosen = {name: _choose(corpus, {layer: found[name] for layer, found in outcomes.items()}) for name in methods}
    logits = {name: each[1] for name, each in chosen.items()}
    logits |= {} if settings.no_controls else text_controls(corpus, methods[MARKED])
    lines += _lines(corpus, methods, logits, None, {name: each[0] for name, each in chosen.items()}, {})

    best = max(layers, key=lambda layer: outcomes[layer][MARKED].validation)
    notes = _notes(corpus, settings)
    attention = None
    if settings.attention:
        try:
            attention = correlate(corpus, best, outcomes[best][MARKED].logits, device)
        except ProbelineError as error:
            log.warning("%s", error)
            notes.append(f"Attention was not read. {error}")
    return Layers(best, probes, lines, str(plan), attention, notes)


def _choose(corpus: Corpus, by_layer: Mapping[int, Outcome]) -> tuple[list[int], np.ndarray]:
    """The layer that each round chooses, and the logits of its test part there."""
    layers, logits = [], np.full(len(corpus.row), np.nan)
    for at, each in enumerate(corpus.plan.rounds):
        areas = {layer: outcome.by_round[at] for layer, outcome in by_layer.items()}
        layers.append(max(areas, key=areas.__getitem__))
        np.copyto(logits, by_layer[layers[-1]].logits, where=corpus.part == each.test.part)
    return layers, logits


def _lines(
    corpus: Corpus,
    methods: Mapping[str, Method],
    logits: Mapping[str, np.ndarray],
    layer: int | None,
    used: Mapping[str, list[int]],
    outcomes: Mapping[str, Outcome],
) -> list[Line]:
    plan, lines = corpus.plan, []
    tested, trains = plan.tested[corpus.row], plan.trains_on[0, corpus.part]
    marked = samples(logits[MARKED][tested], corpus.row[tested], corpus.labels, plan.group)
    for name in (MARKED, UNMARKED, *list(logits)[1:]):
        trained, kept = (MARKED, tested & (corpus.marks == 0)) if name == UNMARKED else (name, tested)
        method = methods.get(trained)
        found = samples(logits[trained][kept], corpus.row[kept], method.labels if method else corpus.labels, plan.group)
        comparable = name not in (MARKED, UNMARKED, SHUFFLED)
        lines.append(
            Line(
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


def _notes(corpus: Corpus, settings: Sweeping) -> list[str]:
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

"""Every model of every method at one layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from probeline import metrics
from probeline.token_probes.corpus import Corpus, Method
from probeline.token_probes.logistic import Fitted, fit_logistic
from probeline.token_probes.plan import Trial


@dataclass(frozen=True, eq=False)
class Outcome:
    """One method at one layer."""

    fitted: Fitted
    logits: np.ndarray
    """`[tokens]`: each from a model that never saw its group. NaN for tokens that only train."""
    by_round: list[float]
    """The token AUC that chooses the layer for each round's test."""
    validation: float
    """The token AUC that chooses among the saved probes."""


def fit_layer(corpus: Corpus, layer: int, methods: Mapping[str, Method], strength: float) -> dict[str, Outcome]:
    plan, fits = corpus.plan, []
    for weights, labels in methods.values():
        tokens = np.flatnonzero((weights > 0) & plan.trains_on[0, corpus.part])
        costs = strength * weights[tokens].astype(float) * plan.trains_on[:, corpus.part[tokens]]
        fits.append(fit_logistic(corpus.gather(layer, tokens), labels[corpus.row[tokens]], costs))
    return {
        name: _outcome(corpus, fitted, logits, method.labels[corpus.row])
        for (name, method), fitted, logits in zip(methods.items(), fits, _logits(corpus, layer, fits), strict=True)
    }


def _logits(corpus: Corpus, layer: int, fits: Sequence[Fitted]) -> np.ndarray:
    """`[methods, models, tokens]`, in one pass over the store."""
    store, plan = corpus.store.select(layers=[layer]), corpus.plan
    weight, bias = (torch.from_numpy(np.concatenate(each)).float() for each in zip(*fits, strict=True))
    logits = np.full((len(bias), len(corpus.row)), np.nan, np.float32)
    for at in store.reading_order():
        if not plan.trains_on[:, plan.part[at]].all():
            scores = torch.cat([torch.addmm(bias, piece.float(), weight.T) for piece in store.read(at)])
            logits[:, corpus.span(at)] = scores.numpy()[corpus.places[at]].T
    return logits.reshape(len(fits), -1, len(corpus.row))


def _outcome(corpus: Corpus, fitted: Fitted, logits: np.ndarray, labels: np.ndarray) -> Outcome:
    def pooled(trials: Sequence[Trial]) -> np.ndarray:
        found = np.full(len(labels), np.nan, np.float32)
        for part, model in trials:
            np.copyto(found, logits[model], where=corpus.part == part)
        return found

    def area(trials: Sequence[Trial]) -> float:
        scored = ~np.isnan(found := pooled(trials))
        return metrics.auroc(found[scored], labels[scored])

    plan = corpus.plan
    held_out = pooled([*plan.choosing, *(each.test for each in plan.rounds)])
    return Outcome(fitted, held_out, [area(each.choosing) for each in plan.rounds], area(plan.choosing))

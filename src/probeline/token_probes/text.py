"""The text-only controls: what the words give away without the model."""

from typing import Any

import numpy as np

from probeline.evaluation.baseline import word_counter
from probeline.token_probes.corpus import Corpus, Method

NEARBY, CONVERSATION = "text: nearby", "text: whole row"
WINDOW = 16


def text_controls(corpus: Corpus, marked: Method) -> dict[str, np.ndarray]:
    """`[tokens]` logits by name, NaN for tokens that are not tested. Activations without text have none."""
    if not all(row.text.strip() for row in corpus.store.rows):
        return {}
    return {NEARBY: _nearby(corpus, marked), CONVERSATION: _conversation(corpus)[corpus.row]}


def _nearby(corpus: Corpus, marked: Method) -> np.ndarray:
    """Train on the marked tokens, each known only by which tokens stand in the window that ends in it."""
    from scipy.sparse import csr_matrix

    kinds, row = np.unique(corpus.ids, return_inverse=True)[1], corpus.row
    before = np.arange(len(row))[:, None] - np.arange(WINDOW)
    inside = before >= corpus.edges[row, None]
    bags = csr_matrix((np.full(inside.sum(), WINDOW**-0.5), (inside.nonzero()[0], kinds[before[inside]])))
    logits = np.full(len(row), np.nan)
    for (part, model), _ in corpus.plan.rounds:
        trains = corpus.plan.trains_on[model, corpus.part] & (marked.weights > 0)
        tests = corpus.part == part
        logits[tests] = _scored(bags[trains], marked.labels[row[trains]], bags[tests], 1, marked.weights[trains])
    return logits


def _conversation(corpus: Corpus) -> np.ndarray:
    """TF-IDF of the whole row. The model reads the prompt too, where the cue usually stands."""
    plan, texts = corpus.plan, np.array([row.text for row in corpus.store.rows], object)
    logits = np.full(len(texts), np.nan)
    for (part, model), _ in plan.rounds:
        trains, tests = plan.trains_on[model, plan.part], plan.part == part
        words = word_counter()
        known = words.fit_transform(texts[trains])
        logits[tests] = _scored(known, corpus.labels[trains], words.transform(texts[tests]), 10)
    return logits


def _scored(known: Any, labels: np.ndarray, new: Any, strength: float, weights: np.ndarray | None = None) -> Any:
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(labels)) < 2:
        return 0.0
    model = LogisticRegression(C=strength, solver="liblinear", random_state=0)
    return model.fit(known, labels, sample_weight=weights).decision_function(new)

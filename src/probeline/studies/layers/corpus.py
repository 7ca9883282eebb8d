"""The tested tokens of every row, concatenated, with the training methods and text-only controls."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import psutil

from probeline._util.errors import ProbelineError, some
from probeline._util.progress import size_text
from probeline.activations.store.store import Store
from probeline.activations.tokens import ID, MESSAGE, token_weights
from probeline.evaluation.baseline import tfidf_vectorizer
from probeline.studies.layers.config import LayersConfig
from probeline.studies.layers.plan import Plan
from probeline.studies.marking.marker import in_scope

MARKED, ALL, RANDOM, SHUFFLED = "marked tokens", "all tokens", "random tokens", "shuffled labels"
BYTES_PER_TOKEN_AND_MODEL = 100
"""The solver's working arrays, and the logits."""
NEARBY, CONVERSATION = "text: nearby", "text: whole row"
WINDOW = 16


class TrainingMethod(NamedTuple):
    weights: np.ndarray
    """`[tokens]`: 0 for those that it does not train on."""
    labels: np.ndarray
    """`[rows]`"""


@dataclass(frozen=True, eq=False)
class Corpus:
    store: Store
    plan: Plan
    places: list[np.ndarray]
    """For each row, where its tested tokens lie among its stored ones."""
    ids: np.ndarray
    marks: np.ndarray
    """`[tokens]`: the marks' weights."""

    @classmethod
    def read(cls, store: Store, plan: Plan, settings: LayersConfig) -> "Corpus":
        places, ids, marks, outside = [], [], [], []
        for at, row in enumerate(store.rows):
            table = store.tokens(at)
            # Activations without text have no messages, and all their tokens are tested.
            inside = np.flatnonzero(np.isin(table[:, MESSAGE], in_scope(row, settings.scope) or [-1]))
            weights = token_weights(row.marks, table)[inside]
            if {mark.message for mark in row.marks} - set(table[inside, MESSAGE].tolist()):
                outside.append(row.id)
            places.append(inside)
            ids.append(table[inside, ID])
            marks.append(weights)
        if outside := outside or [row.id for row, each in zip(store.rows, places, strict=True) if not len(each)]:
            raise ProbelineError(
                f"Rows {some(outside)} have their text or marks in messages that are not stored or not tested. "
                "Extract without --roles, or test every message with --scope all."
            )
        weights = np.concatenate(marks)
        return cls(
            store, plan, places, np.concatenate(ids), weights.astype(bool) * 1.0 if settings.ungraded else weights
        )

    @cached_property
    def edges(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.places)])

    @cached_property
    def row(self) -> np.ndarray:
        """`[tokens]`"""
        return np.repeat(np.arange(len(self.places)), np.diff(self.edges))

    @cached_property
    def part(self) -> np.ndarray:
        """`[tokens]`"""
        return self.plan.part[self.row]

    @cached_property
    def labels(self) -> np.ndarray:
        """`[rows]`"""
        return np.array([row.label for row in self.store.rows])

    @property
    def unmarked_rows(self) -> np.ndarray:
        return np.bincount(self.row, self.marks) == 0

    def span(self, row: int) -> slice:
        return slice(self.edges[row], self.edges[row + 1])

    def methods(self, settings: LayersConfig) -> dict[str, TrainingMethod]:
        """Training on the marked tokens, and its controls."""
        marked = np.where(self.unmarked_rows[self.row], 1.0, self.marks) if settings.fill_unmarked else self.marks
        trains = self.plan.trains_on[0, self.part]
        if missing := {0, 1} - set(self.labels[self.row[trains & (marked > 0)]].tolist()):
            raise ProbelineError(
                f"No training row with the label {' or '.join(map(str, missing))} has marks, and both classes are "
                "needed. Run mark first, or train on all tokens of unmarked rows with --fill-unmarked."
            )
        methods = {MARKED: TrainingMethod(marked, self.labels)}
        if not settings.no_controls:
            rng, shuffled = np.random.default_rng(settings.seed), self.labels.copy()
            for part in np.unique(self.plan.part):
                shuffled[self.plan.part == part] = rng.permutation(shuffled[self.plan.part == part])
            methods[ALL] = TrainingMethod(np.ones(len(marked)), self.labels)
            # Each row keeps its number of tokens and their weights, so that only their place differs.
            methods[RANDOM] = TrainingMethod(marked[np.lexsort((rng.random(len(marked)), self.row))], self.labels)
            methods[SHUFFLED] = TrainingMethod(marked, shuffled)
        return methods

    def gather(self, layer: int, tokens: np.ndarray) -> np.ndarray:
        """`[tokens, width]` in float32, for ascending `tokens`."""
        store = self.store.select(layers=[layer])
        width, edges = next(store.read(0)).shape[1], tokens.searchsorted(self.edges)
        size = len(tokens) * (4 * width + BYTES_PER_TOKEN_AND_MODEL * len(self.plan.trains_on))
        if size > (free := psutil.virtual_memory().available):
            raise ProbelineError(
                f"Training on {len(tokens):,} tokens needs {size_text(size)} of memory, and {size_text(free)} is free. "
                "Use fewer rows, or leave out the control on all tokens with --no-controls."
            )
        x = np.empty((len(tokens), width), np.float32)
        for at in store.reading_order():
            if len(own := tokens[edges[at] : edges[at + 1]]):
                picked = store.activations(at)[self.places[at][own - self.edges[at]]]
                x[edges[at] : edges[at + 1]] = picked.float().numpy()
        return x


def text_controls(corpus: Corpus, marked: TrainingMethod) -> dict[str, np.ndarray]:
    """`[tokens]` logits by name, NaN for tokens that are not tested. Activations without text have none."""
    if not all(row.text.strip() for row in corpus.store.rows):
        return {}
    return {NEARBY: _nearby(corpus, marked), CONVERSATION: _conversation(corpus)[corpus.row]}


def _nearby(corpus: Corpus, marked: TrainingMethod) -> np.ndarray:
    """Train on the marked tokens, with the bag of the last `WINDOW` token ids as features."""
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
    """TF-IDF of the whole row. It includes the prompt, which the model also reads and which often shows the label."""
    plan, texts = corpus.plan, np.array([row.text for row in corpus.store.rows], object)
    logits = np.full(len(texts), np.nan)
    for (part, model), _ in plan.rounds:
        trains, tests = plan.trains_on[model, plan.part], plan.part == part
        words = tfidf_vectorizer()
        known = words.fit_transform(texts[trains])
        logits[tests] = _scored(known, corpus.labels[trains], words.transform(texts[tests]), 10)
    return logits


def _scored(known: Any, labels: np.ndarray, new: Any, strength: float, weights: np.ndarray | None = None) -> Any:
    from sklearn.linear_model import LogisticRegression

    if len(np.unique(labels)) < 2:
        return 0.0
    model = LogisticRegression(C=strength, solver="liblinear", random_state=0)
    return model.fit(known, labels, sample_weight=weights).decision_function(new)

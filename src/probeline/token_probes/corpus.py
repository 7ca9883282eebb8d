"""The tested tokens of every row, laid end to end, and the ways of training on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import psutil

from probeline.activations.store import Store
from probeline.activations.tokens import ID, MESSAGE
from probeline.errors import ProbelineError, some
from probeline.marking import in_scope, token_weights
from probeline.progress import size_text
from probeline.token_probes.plan import Plan
from probeline.token_probes.settings import Sweeping

MARKED, ALL, RANDOM, SHUFFLED = "marked tokens", "all tokens", "random tokens", "shuffled labels"
BYTES_PER_TOKEN_AND_MODEL = 100
"""The solver's working arrays, and the logits."""


class Method(NamedTuple):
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
    def read(cls, store: Store, plan: Plan, settings: Sweeping) -> "Corpus":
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

    def methods(self, settings: Sweeping) -> dict[str, Method]:
        """Training on the marked tokens, and its controls."""
        marked = np.where(self.unmarked_rows[self.row], 1.0, self.marks) if settings.fill_unmarked else self.marks
        trains = self.plan.trains_on[0, self.part]
        if missing := {0, 1} - set(self.labels[self.row[trains & (marked > 0)]].tolist()):
            raise ProbelineError(
                f"No training row with the label {' or '.join(map(str, missing))} has marks, and both classes are "
                "needed. Run mark first, or train on all tokens of unmarked rows with --fill-unmarked."
            )
        methods = {MARKED: Method(marked, self.labels)}
        if not settings.no_controls:
            rng, shuffled = np.random.default_rng(settings.seed), self.labels.copy()
            for part in np.unique(self.plan.part):
                shuffled[self.plan.part == part] = rng.permutation(shuffled[self.plan.part == part])
            methods[ALL] = Method(np.ones(len(marked)), self.labels)
            # Each row keeps its number of tokens and their weights, so that only their place differs.
            methods[RANDOM] = Method(marked[np.lexsort((rng.random(len(marked)), self.row))], self.labels)
            methods[SHUFFLED] = Method(marked, shuffled)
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

"""A bounded cache of what the model and the probes computed for recent conversations.

It holds only what follows from token ids, so an answer is the same whatever the cache holds.
"""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from probeline.activations.model.packing import shared_length
from probeline.activations.model.resumable import Past, ResumableModel
from probeline.serving.scoring import ScoringPass

MOST_PREFIXES = 512
"""A request is compared with each of them."""


@dataclass(frozen=True, eq=False)
class Prefix:
    scope: str | None
    ids: np.ndarray
    settled: int
    past: Past
    scores: dict[str, Tensor]
    """By the probe's hash, the token scores of all `ids`."""

    @cached_property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.past.nbytes + sum(each.nbytes for each in self.scores.values())


class Match(NamedTuple):
    """The first `length` tokens of a pass need not be computed."""

    length: int = 0
    prefix: Prefix | None = None


class PrefixCache:
    """Drops the least recently used first."""

    def __init__(self, most_bytes: int, model: ResumableModel) -> None:
        self._most_bytes, self._model = most_bytes, model
        self._prefixes: dict[Prefix, None] = {}
        self._lock, self.nbytes = threading.Lock(), 0

    def find(self, work: ScoringPass) -> Match:
        best, hashes = Match(), {probe.hash for probe in work.probes}
        with self._lock:
            for prefix in reversed(self._prefixes):
                if prefix.scope != work.cache_scope or not _may_share(prefix.ids, work.ids, best.length + 1):
                    continue
                shared = shared_length(prefix.ids, work.ids)
                length = shared if shared == len(work.ids) else self._model.resumable_length(prefix.past, shared)
                if length > best.length and hashes <= prefix.scores.keys():
                    best = Match(length, prefix)
            if best.prefix:
                self._prefixes[best.prefix] = self._prefixes.pop(best.prefix)
        return best

    def add(self, prefix: Prefix, resumed: Match) -> None:
        """A conversation's new turn takes the place of the turn that it `resumed` from.

        A model that cannot rewind keeps both, since a template may yet rewrite what lies between them.
        """
        if prefix.nbytes > self._most_bytes:
            return
        with self._lock:
            old = resumed.prefix
            if old and old in self._prefixes and self._model.rewinds and resumed.length >= old.settled:
                self._drop(old)
            self._prefixes[prefix] = None
            self.nbytes += prefix.nbytes
            while self.nbytes > self._most_bytes or len(self._prefixes) > MOST_PREFIXES:
                self._drop(next(iter(self._prefixes)))

    def _drop(self, prefix: Prefix) -> None:
        del self._prefixes[prefix]
        self.nbytes -= prefix.nbytes


def _may_share(a: np.ndarray, b: np.ndarray, length: int) -> bool:
    """A quick test that rules out most sequences whose common beginning is shorter than `length`."""
    return min(len(a), len(b)) >= length and a[length - 1] == b[length - 1]

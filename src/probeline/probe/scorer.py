"""Scoring many rows with probes of one model, from stored activations or straight from the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.progress import progress
from probeline.activations.extractor import Extractor, extractor_for, missing_rows
from probeline.activations.source import Source
from probeline.activations.store.repair import CacheShards
from probeline.activations.store.shards import DamagedShard, Piece, Shards
from probeline.activations.store.store import Store
from probeline.activations.tokens import in_roles
from probeline.data import Row
from probeline.probe.probe import Probe, finite
from probeline.probe.scoring import RowLogits

STORED_JOB_TOKENS = 1 << 21

FRESH_JOB_CHARACTERS = 1 << 17
SHARED_VALUES = 1 << 24
"""So many fresh activations are held while several probes read them in turn."""
NO_TEXT = -np.inf
"""The logit of a row with no text from the probe's roles. It lies below every threshold."""


@dataclass(frozen=True)
class Scorer:
    """Scores rows from `shards` where they are stored, and straight from the model where they are not.

    `source` has the layers and roles of all the probes, so the model runs once for them.
    """

    probes: Sequence[Probe]
    source: Source
    shards: Shards
    device: str | None
    every_seed: bool = False

    @classmethod
    def of(cls, probes: Sequence[Probe], store: Store, device: str | None, every_seed: bool = False) -> "Scorer":
        return cls(probes, store.wider or store.source, store.shards, device, every_seed)

    @cached_property
    def _extractor(self) -> Extractor:
        """Kept here, so that scorers of different models can take turns without loading them again."""
        return extractor_for(self.source, self.device)

    def all(self, rows: Sequence[Row], mapper: Mapper = map, title: str = "Scoring") -> list[np.ndarray]:
        """For each probe `[rows, members]`, or `[rows, seeds]`. They are finite, or `NO_TEXT`."""
        places = self.shards.places
        stored = sorted(
            {row.key: row for row in rows if row.key in places}.values(), key=lambda row: places[row.key][0]
        )
        # Sorted, rows that begin alike share a job and so a forward pass.
        fresh = sorted(missing_rows(self.shards, rows), key=lambda row: row.text)
        jobs = [
            *batched_by_size(stored, lambda row: self.shards.length(row.key), STORED_JOB_TOKENS),
            *batched_by_size(fresh, lambda row: len(row.text), FRESH_JOB_CHARACTERS),
        ]
        parts = []
        with progress(title, len(jobs)) as advance:
            for part in mapper(self._job, jobs):
                parts.append(part)
                advance(1)
        position = {row.key: at for at, row in enumerate(chain(stored, fresh))}
        order = [position[row.key] for row in rows]
        return [np.concatenate(own)[order] for own in zip(*parts, strict=True)]

    def _job(self, rows: list[Row]) -> list[np.ndarray]:
        if all(row.key in self.shards.places for row in rows):
            try:
                return _checked(self._from_shards(rows), rows)
            except DamagedShard:
                if not isinstance(self.shards, CacheShards):
                    raise
        return _checked(self._from_model(rows), rows)

    def _started(self, count: int) -> list[RowLogits]:
        return [RowLogits(*probe.parts(pick_device(self.device), self.every_seed), count) for probe in self.probes]

    def _from_shards(self, rows: list[Row]) -> list[RowLogits]:
        store, found = Store(self.source, rows, self.shards), self._started(len(rows))
        for probe, logits in zip(self.probes, found, strict=True):
            logits.add(store.as_read_by(probe.record.source).stream())
        return found

    def _from_model(self, rows: list[Row]) -> list[RowLogits]:
        position, found = {row.key: at for at, row in enumerate(rows)}, self._started(len(rows))
        pieces = self._extractor.pieces(rows)
        shared = batched_by_size(pieces, lambda piece: piece.hidden.numel(), SHARED_VALUES)
        for batch in shared if len(self.probes) > 1 else [pieces]:
            for probe, logits in zip(self.probes, found, strict=True):
                logits.add((position[piece.key], self._part(piece, probe.record.source)) for piece in batch)
        return found

    def _part(self, piece: Piece, reader: Source) -> Tensor:
        """`[tokens, layers * width]`, of the layers and roles of `reader`."""
        layers = [piece.hidden[self.source.layers.index(layer)] for layer in reader.layers]
        x = layers[0] if len(layers) == 1 else torch.cat(layers, dim=1)
        if reader.roles is None or reader.roles == self.source.roles:
            return x
        return x[torch.from_numpy(in_roles(piece.table, reader.roles))]


def _checked(found: Sequence[RowLogits], rows: Sequence[Row]) -> list[np.ndarray]:
    for each in found:
        finite(np.where(each.has_tokens[:, None], each.logits, 0), rows)
    return [np.where(each.has_tokens[:, None], each.logits, NO_TEXT) for each in found]


def with_finite_floor(logits: np.ndarray, threshold: float) -> np.ndarray:
    """For metrics, which need numbers: `NO_TEXT` becomes 1 less than the threshold and than every other logit."""
    has_text = logits != NO_TEXT
    return np.where(has_text, logits, logits[has_text].min(initial=threshold) - 1)

"""Scoring many rows, from stored activations or straight from the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from torch import Tensor

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.progress import progress
from probeline.activations.extractor import extractor_for, missing_rows
from probeline.activations.source import Source
from probeline.activations.store.repair import CacheShards
from probeline.activations.store.shards import DamagedShard, Shards
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.probe.probe import Probe

STORED_JOB_TOKENS = 1 << 21

FRESH_JOB_CHARACTERS = 1 << 17
REMEMBERED_ROWS = 100_000
"""So many recent conversations are not scored again when they recur in a later batch."""


@dataclass(frozen=True)
class Scorer:
    """Scores rows from `shards` where they are stored, and straight from the model where they are not."""

    probe: Probe
    source: Source
    shards: Shards
    device: str | None
    every_seed: bool = False

    def stream(self, batches: Iterable[list[Row]], mapper: Mapper = map) -> Iterator[tuple[list[Row], np.ndarray]]:
        """Each batch with its logits, as `all` gives them."""
        recent: dict[str, np.ndarray] = {}
        done = 0
        for rows in batches:
            if new := [row for row in rows if row.key not in recent]:
                logits = self.all(new, mapper, f"Scoring rows {done + 1:,} to {done + len(rows):,}")
                recent.update((row.key, own.copy()) for row, own in zip(new, logits, strict=True))
            yield rows, np.stack([recent[row.key] for row in rows])
            done += len(rows)
            for key in list(islice(recent, max(0, len(recent) - REMEMBERED_ROWS))):
                del recent[key]

    def all(self, rows: Sequence[Row], mapper: Mapper = map, title: str = "Scoring") -> np.ndarray:
        """`[rows, members]`, or `[rows, seeds]`."""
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
        return np.concatenate(parts)[[position[row.key] for row in rows]]

    def _job(self, rows: list[Row]) -> np.ndarray:
        if all(row.key in self.shards.places for row in rows):
            try:
                return self._logits(Store(self.source, rows, self.shards).stream(), rows)
            except DamagedShard:
                if not isinstance(self.shards, CacheShards):
                    raise
        return self._logits(self._extracted(rows), rows)

    def _logits(self, pieces: Iterator[tuple[int, Tensor]], rows: list[Row]) -> np.ndarray:
        return self.probe.seed_logits(pieces, rows, pick_device(self.device), every_seed=self.every_seed)

    def _extracted(self, rows: list[Row]) -> Iterator[tuple[int, Tensor]]:
        position = {row.key: at for at, row in enumerate(rows)}
        for piece in extractor_for(self.source, self.device).pieces(rows):
            yield position[piece.key], piece.hidden.transpose(0, 1).flatten(1)

"""Scoring many rows, from stored activations or straight from the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from torch import Tensor

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper, batched_by_size
from probeline._util.progress import progress
from probeline.activations.extractor import extractor_for, missing_rows
from probeline.activations.source import Source
from probeline.activations.store.shards import Shards
from probeline.activations.store.store import Store
from probeline.data import Row
from probeline.probe.probe import Probe

STORED_JOB_TOKENS = 1 << 21

FRESH_JOB_CHARACTERS = 1 << 17


@dataclass(frozen=True)
class Scorer:
    """Scores rows from `shards` where they are stored, and straight from the model where they are not."""

    probe: Probe
    source: Source
    shards: Shards
    device: str | None
    every_seed: bool = False

    def all(self, rows: Sequence[Row], mapper: Mapper = map) -> np.ndarray:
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
        with progress("Scoring", len(jobs)) as advance:
            for part in mapper(self._job, jobs):
                parts.append(part)
                advance(1)
        position = {row.key: at for at, row in enumerate(chain(stored, fresh))}
        return np.concatenate(parts)[[position[row.key] for row in rows]]

    def _job(self, rows: list[Row]) -> np.ndarray:
        stored = all(row.key in self.shards.places for row in rows)
        pieces = Store(self.source, rows, self.shards).stream() if stored else self._extracted(rows)
        return self.probe.seed_logits(pieces, rows, pick_device(self.device), every_seed=self.every_seed)

    def _extracted(self, rows: list[Row]) -> Iterator[tuple[int, Tensor]]:
        position = {row.key: at for at, row in enumerate(rows)}
        for piece in extractor_for(self.source, self.device).pieces(rows):
            yield position[piece.key], piece.hidden.transpose(0, 1).flatten(1)

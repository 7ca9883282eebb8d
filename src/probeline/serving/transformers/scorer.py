"""Scoring the texts of concurrent requests together."""

import asyncio
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from probeline.activations.extractor import Extractor
from probeline.data import Row
from probeline.probe.probe import Probe, finite
from probeline.probe.scoring import score_stream
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.probes import ServedProbe

LONG_TEXT = 1 << 14
"""Texts of more characters have a queue of their own, so that short ones do not wait for them."""
BATCH_ROWS, BATCH_CHARACTERS, GATHER_SECONDS = 256, 1 << 16, 0.002


class TransformersScorer:
    """Runs its own copy of the model's first blocks, as `score` does, so it never waits for a generation."""

    def __init__(self, probe: Probe, extractor: Extractor) -> None:
        self._extractor, self._parts = extractor, probe.parts(extractor.model.device)
        self._short, self._long = (Batcher(self._work, _fit, 1, GATHER_SECONDS) for _ in range(2))

    async def logits(self, row: Row, probes: Sequence[ServedProbe]) -> list[float | None]:
        roles = self._extractor.source.roles
        if roles and not any(message.role in roles for message in row.messages):
            return [None]
        return [await asyncio.wrap_future((self._long if len(row.text) > LONG_TEXT else self._short).submit(row))]

    def close(self) -> None:
        self._short.close()
        self._long.close()

    def _work(self, jobs: list[QueuedJob[Row]]) -> None:
        rows = list({job.item.key: job.item for job in jobs}.values())
        places = {row.key: at for at, row in enumerate(rows)}
        try:
            logits: np.ndarray = finite(score_stream(*self._parts, self._pieces(rows, places, jobs), len(rows)), rows)
        except Exception as error:
            # A text that cannot be read must not fail its neighbours.
            for job in jobs:
                if len(rows) == 1:
                    job.finish(error)
                elif not job.done():
                    self._work([job])
        else:
            for job in jobs:
                job.finish(float(logits[places[job.item.key]].mean()))

    def _pieces(
        self, rows: list[Row], places: dict[str, int], jobs: list[QueuedJob[Row]]
    ) -> Iterator[tuple[int, Tensor]]:
        for piece in self._extractor.pieces(rows):
            if all(job.cancelled() for job in jobs):
                return
            yield places[piece.key], piece.hidden.transpose(0, 1).flatten(1)


def _fit(rows: list[Row]) -> bool:
    return len(rows) <= BATCH_ROWS and sum(len(row.messages[0].text) for row in rows) <= BATCH_CHARACTERS

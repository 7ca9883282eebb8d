"""Scoring whole conversations for concurrent requests, so that short ones never wait for long ones.

One pass over a full window takes seconds on a CPU. Short, medium and long rows therefore have a queue and a thread
each, which run at the same time on the same weights. Within a queue, requests take turns.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from probeline.activations.extractor import Extractor
from probeline.activations.store.shards import Piece
from probeline.data import Row
from probeline.probe.probe import Probe, finite
from probeline.probe.scoring import Stream, score_stream
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.probes import ServedProbe

SHORT, MEDIUM = 1 << 10, 1 << 13
"""The largest rows of the first two queues, in bytes of text. Unlike characters, bytes bound the number of tokens."""
SHORT_BATCH, MEDIUM_BATCH = 1 << 11, 1 << 13
"""The most bytes in a batch on a CPU."""
ACCELERATOR_FACTOR, MARKUP_BYTES, GATHER_SECONDS = 8, 16, 0.002


class TransformersScorer:
    """Runs its own copy of the model's first blocks, as `score` does, so it never waits for a generation."""

    def __init__(self, probe: Probe, extractor: Extractor) -> None:
        device = extractor.model.device
        self._roles, self._parts = extractor.source.roles, probe.parts(device)
        factor = 1 if device.type == "cpu" else ACCELERATOR_FACTOR
        self._short, self._medium = (
            Batcher(partial(self._score_batch, _replica(extractor)), partial(_fits, most * factor), 1, GATHER_SECONDS)
            for most in (SHORT_BATCH, MEDIUM_BATCH)
        )
        self._extractor, self._long = extractor, Batcher(_advance)

    async def logits(self, row: Row, probes: Sequence[ServedProbe], request: str) -> list[float | None]:
        if self._roles and not any(message.role in self._roles for message in row.messages):
            return [None]
        if (size := _size(row)) > MEDIUM:
            return [await asyncio.wrap_future(self._long.submit(self._score_by_window(row), request))]
        return [await asyncio.wrap_future((self._short if size <= SHORT else self._medium).submit(row, request))]

    def close(self) -> None:
        for queue in (self._short, self._medium, self._long):
            queue.close()

    def _score_by_window(self, row: Row) -> Iterator[float | None]:
        """Yields None after each window but the last, and then the row's logit."""
        stream = Stream(*self._parts)
        for piece in self._extractor.pieces([row]):
            logit = stream.push(hidden := _side_by_side(piece))
            done = piece.start + len(hidden) == piece.total
            yield float(finite(np.array([[logit]]), [row]).item()) if done else None

    def _score_batch(self, extractor: Extractor, jobs: list[QueuedJob[Row]]) -> None:
        rows = list({job.item.key: job.item for job in jobs}.values())
        places = {row.key: at for at, row in enumerate(rows)}
        pieces = ((places[piece.key], _side_by_side(piece)) for piece in extractor.pieces(rows))
        try:
            logits = finite(score_stream(*self._parts, pieces, len(rows)), rows)
        except Exception as error:
            # A row that cannot be read must not fail the others in its batch.
            for job in jobs:
                if len(rows) == 1:
                    job.finish(error)
                elif not job.done():
                    self._score_batch(extractor, [job])
        else:
            for job in jobs:
                job.finish(float(logits[places[job.item.key]].mean()))


def _advance(jobs: list[QueuedJob[Iterator[float | None]]]) -> None:
    for job in jobs:
        if (logit := next(job.item)) is not None:
            job.finish(logit)


def _replica(extractor: Extractor) -> Extractor:
    other = Extractor(extractor.source, extractor.device)
    other.tokenise, other.model = extractor.tokenise, extractor.model.replica()
    return other


def _side_by_side(piece: Piece) -> Tensor:
    """`[tokens, layers * width]`"""
    return piece.hidden.transpose(0, 1).flatten(1)


def _size(row: Row) -> int:
    return sum(len(message.text.encode()) + MARKUP_BYTES for message in row.messages)


def _fits(most: int, rows: list[Row]) -> bool:
    return sum(map(_size, rows)) <= most

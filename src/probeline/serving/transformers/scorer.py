"""Token scores for concurrent moderations and guards, such that short passes never wait for long ones.

One pass over a full window takes seconds on a CPU. Short, medium and long passes therefore have a queue and a thread
each, which run at the same time on the same weights. Within a queue, requests take turns.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from probeline.activations.model.truncated import TruncatedModel
from probeline.activations.source import Source
from probeline.activations.tokens import Window
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.probes import ServedProbe
from probeline.serving.scoring import ScoringPass

QUEUE_TOKENS = (256, 1024)
"""The most tokens to compute in a pass of the first two queues."""
BATCH_TOKENS = (512, 2048, 0)
"""For each queue, the most tokens in a batch of several passes on a CPU."""
ACCELERATOR_FACTOR, GATHER_SECONDS = 8, 0.002


class TransformersScorer:
    """Runs its own copy of the model's first blocks, as `score` does, so it never waits for a generation."""

    def __init__(self, source: Source, folder: Path, device: str | None, probes: Sequence[ServedProbe]) -> None:
        self._load = partial(TruncatedModel, folder, str(source.model), dtype=str(source.dtype), device=device)
        self._layers: list[int] = []
        self.prepare(probes)
        factor = 1 if self._models[0][0].device.type == "cpu" else ACCELERATOR_FACTOR
        self._queues = [
            Batcher(partial(self._score_batch, at), partial(_fits, most * factor), 1, GATHER_SECONDS)
            for at, most in enumerate(BATCH_TOKENS)
        ]

    def prepare(self, probes: Sequence[ServedProbe]) -> None:
        """Make ready for these probes too. Requests under way may still need the layers of the earlier ones."""
        layers = sorted({*self._layers, *(layer for probe in probes for layer in probe.watch.source.layers)})
        if layers != self._layers:
            model = self._load(layers)
            replicas = [model, *(model.replica() for _ in QUEUE_TOKENS)]
            self._models, self._layers = [(each, layers) for each in replicas], layers

    async def token_scores(self, work: ScoringPass) -> Sequence[Tensor]:
        queue = self._queues[bisect_left(QUEUE_TOKENS, len(work.ids))]
        return await asyncio.wrap_future(queue.submit(work, work.request))

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _score_batch(self, queue: int, jobs: list[QueuedJob[ScoringPass]]) -> None:
        model, layers = self._models[queue]
        for at, hidden in model.run([Window(job.item.ids, np.arange(len(job.item.ids)), 0) for job in jobs]):
            jobs[at].finish([_token_scores(probe, hidden, layers) for probe in jobs[at].item.probes])


def _token_scores(probe: ServedProbe, hidden: Tensor, layers: list[int]) -> Tensor:
    """`hidden` is `[layers, tokens, width]`."""
    own = [hidden[layers.index(layer)] for layer in probe.watch.source.layers]
    return probe.watch.token_scores(own[0] if len(own) == 1 else torch.cat(own, -1))


def _fits(most: int, passes: list[ScoringPass]) -> bool:
    return sum(len(each.ids) for each in passes) <= most

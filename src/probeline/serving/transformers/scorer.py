"""Token scores for concurrent moderations and guards, such that short passes never wait for long ones.

One pass over a full window takes seconds on a CPU. Short, medium and long passes therefore have a queue and a thread
each, which run at the same time on the same weights. Within a queue, requests take turns.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline._util.progress import log
from probeline.activations.model.resumable import ResumableModel
from probeline.activations.source import Source
from probeline.activations.tokens import Window
from probeline.serving.batcher import Batcher, QueuedJob
from probeline.serving.probes import ServedProbe
from probeline.serving.scoring import ScoringPass
from probeline.serving.transformers.prefixes import Match, Prefix, PrefixCache

QUEUE_TOKENS = (256, 1024)
"""The highest cost of a pass in the first two queues."""
ATTENTION_TOKENS, COPIED_TOKENS = 2048, 128
"""Attending to, or copying, about this many known tokens costs as much as computing one."""
BATCH_TOKENS = (512, 2048, 0)
"""For each queue, the most tokens in a batch of several passes on a CPU."""
PACKED_TOKENS = 128
"""Beside other work, a conversation this short is packed into one pass with it, which is faster than the cache."""
ACCELERATOR_FACTOR, GATHER_SECONDS = 8, 0.002


class _Blocks(NamedTuple):
    """The model as deep as the probes need it, and the cache that belongs to that depth."""

    layers: list[int]
    models: list[ResumableModel]
    """One for each queue."""
    cache: PrefixCache


class _Task(NamedTuple):
    work: ScoringPass
    blocks: _Blocks
    match: Match | None
    """None if the pass does not use the cache."""

    @property
    def cost(self) -> float:
        """In tokens of a short pass. New tokens attend to the known ones, whose keys and values are copied too."""
        known = self.match.length if self.match else 0
        return (len(self.work.ids) - known) * (1 + known / ATTENTION_TOKENS) + known / COPIED_TOKENS


class TransformersScorer:
    """Runs its own copy of the model's first blocks, as `score` does, so it never waits for a generation."""

    def __init__(
        self, source: Source, folder: Path, device: str | None, probes: Sequence[ServedProbe], cache_bytes: int
    ) -> None:
        self._model = partial(ResumableModel, folder, str(source.model), dtype=str(source.dtype), device=device)
        self._cache_bytes, self._probes = cache_bytes, probes
        self._blocks = self._load(_layers(probes))
        factor = 1 if self._blocks.models[0].device.type == "cpu" else ACCELERATOR_FACTOR
        self._queues = [
            Batcher(partial(self._score_batch, at), partial(_fits, most * factor), 1, GATHER_SECONDS)
            for at, most in enumerate(BATCH_TOKENS)
        ]

    def prepare(self, probes: Sequence[ServedProbe]) -> None:
        """Make ready for these probes too. Requests under way may still need the layers of the earlier ones."""
        if (layers := _layers(probes, self._blocks.layers)) != self._blocks.layers:
            self._blocks = self._load(layers)
        self._probes = probes

    async def token_scores(self, work: ScoringPass) -> Sequence[Tensor]:
        blocks = self._blocks
        cached = work.cache_scope is not None and self._cache_bytes and blocks.models[0].can_keep(len(work.ids))
        task = _Task(work, blocks, _worthwhile(blocks.cache.find(work), work) if cached else None)
        if task.match and task.match.length == len(work.ids):
            return _known_scores(task.match, work.probes)
        return await asyncio.wrap_future(self._queues[bisect_left(QUEUE_TOKENS, task.cost)].submit(task, work.request))

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _load(self, layers: list[int]) -> _Blocks:
        model = self._model(layers)
        if self._cache_bytes and not model.can_keep(1):
            log.warning("This model cannot resume from a cache, so each guard request is computed from its start.")
        models = [model, *(model.replica() for _ in QUEUE_TOKENS)]
        return _Blocks(layers, models, PrefixCache(self._cache_bytes, model))

    def _score_batch(self, queue: int, jobs: list[QueuedJob[_Task]]) -> None:
        blocks = jobs[0].item.blocks
        short = PACKED_TOKENS if len(jobs) > 1 else 0
        packed = [job for job in jobs if job.item.match is None or len(job.item.work.ids) <= short]
        windows = [Window(job.item.work.ids, np.arange(len(job.item.work.ids)), 0) for job in packed]
        for at, hidden in blocks.models[queue].run(windows) if windows else ():
            packed[at].finish([_token_scores(probe, hidden, blocks.layers) for probe in packed[at].item.work.probes])
        for job in jobs:
            if not job.done():
                job.finish(self._resume(blocks.models[queue], job.item))

    def _resume(self, model: ResumableModel, task: _Task) -> list[Tensor]:
        work, blocks, ids = task.work, task.blocks, np.array(task.work.ids)
        # The passes that ran since this one was queued may have left a longer prefix.
        match = max(task.match or Match(), _worthwhile(blocks.cache.find(work), work), key=lambda each: each.length)
        if match.length == len(ids):
            return _known_scores(match, work.probes)
        hidden, past = model.resume(match.prefix.past if match.prefix else None, match.length, ids, work.settled)
        # A probe with nothing to read in this turn may have something in the next, so all are scored.
        ready = {
            probe.hash: probe for probe in (*self._probes, *work.probes) if {*_layers([probe])} <= {*blocks.layers}
        }
        scores = {}
        for key, probe in ready.items():
            if not match.prefix or key in match.prefix.scores:
                known = _known_scores(match, [probe]) if match.prefix else []
                scores[key] = torch.cat([*known, _token_scores(probe, hidden, blocks.layers)])
        blocks.cache.add(Prefix(work.cache_scope, ids, work.settled, past, scores), match)
        return [scores[probe.hash] for probe in work.probes]


def _layers(probes: Sequence[ServedProbe], others: Sequence[int] = ()) -> list[int]:
    return sorted({*others, *(layer for probe in probes for layer in probe.watch.source.layers)})


def _worthwhile(match: Match, work: ScoringPass) -> Match:
    """A resumed pass needs a mask, which makes attention slower. A short prefix of a long text does not repay that."""
    left = len(work.ids) - match.length
    return Match() if left > max(QUEUE_TOKENS[-1], 4 * match.length) else match


def _known_scores(match: Match, probes: Sequence[ServedProbe]) -> list[Tensor]:
    assert match.prefix
    return [match.prefix.scores[probe.hash][: match.length] for probe in probes]


def _token_scores(probe: ServedProbe, hidden: Tensor, layers: list[int]) -> Tensor:
    """`hidden` is `[layers, tokens, width]`."""
    own = [hidden[layers.index(layer)] for layer in probe.watch.source.layers]
    return probe.watch.token_scores(own[0] if len(own) == 1 else torch.cat(own, -1))


def _fits(most: int, tasks: list[_Task]) -> bool:
    return sum(task.cost for task in tasks) <= most and tasks[0].blocks is tasks[-1].blocks

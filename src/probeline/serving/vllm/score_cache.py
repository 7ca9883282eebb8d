"""Token scores, kept in the same slots as the engine's keys and values.

Every token in the prefix cache has its scores here: they are written by the same pass, and overwritten when the
block is used again. Keeping scores and not pooled states lets each request read its own roles of a shared prefix, and
lets a prompt read what an earlier request generated.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline.monitor import Span, Track, Watch

TOKENS_UNSCORED = 1024


class CachedSequence(NamedTuple):
    """A sequence whose first `length` positions lie in `blocks`."""

    track: Track
    blocks: Sequence[int]
    length: int


class ScoreTable:
    """One probe's `[slots, members, channels]`."""

    def __init__(self, watch: Watch, width: int, blocks: int, block_size: int) -> None:
        self.watch, self._block_size = watch, block_size
        like = watch.token_scores(torch.zeros(1, width))
        # A slot that was never written fails the sequence that reads it.
        self.scores = like.new_full((blocks * block_size, *like.shape[1:]), torch.nan)

    def read(self, sequences: Sequence[CachedSequence]) -> None:
        """Bring each track up to its length."""
        spans, slots, at = [], [], 0
        for track, blocks, length in sequences:
            slots.append(self._slots(blocks, track.seen, length))
            spans.append(Span(track, track.seen, at, len(slots[-1])))
            at += len(slots[-1])
        every = np.concatenate(slots)
        self.watch.pool(lambda places: self.scores[torch.from_numpy(every[places])], spans)

    def whole(self, blocks: Sequence[int], length: int) -> Tensor:
        """The scores of a sequence's first `length` positions."""
        return self.scores[torch.from_numpy(self._slots(blocks, 0, length))]

    def copy_blocks(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        blocks = self.scores.unflatten(0, (-1, self._block_size))
        blocks[list(targets)] = blocks[list(sources)]

    def _slots(self, blocks: Sequence[int], start: int, end: int) -> np.ndarray:
        first = start // self._block_size
        block, offset = np.divmod(np.arange(start, end), self._block_size)
        return np.array(blocks[first:], np.int64)[block - first] * self._block_size + offset


class ScoreCache:
    """Collects the activations of several steps, and scores them together for every table."""

    def __init__(self) -> None:
        self.tables: dict[str, ScoreTable] = {}
        self._hidden: list[Mapping[int, Tensor]] = []
        self._slots: list[Tensor] = []
        self._waiting = 0

    def write(self, hidden: Mapping[int, Tensor], slots: Tensor) -> None:
        """Keep each layer's `[tokens, width]`. The tables have their scores after the next `flush`."""
        self._hidden.append(hidden)
        self._slots.append(slots)
        self._waiting += len(slots)
        if self._waiting >= TOKENS_UNSCORED:
            self.flush()

    @torch.inference_mode()
    def flush(self) -> None:
        if not self._slots:
            return
        slots = torch.cat(self._slots)
        hidden = {layer: torch.cat([step[layer] for step in self._hidden]) for layer in self._hidden[0]}
        # A slot is written again after a rejected draft, or when its block goes to another request. The last counts.
        from_the_end = np.unique(slots.cpu().numpy()[::-1], return_index=True)[1]
        if len(from_the_end) < len(slots):
            last = torch.from_numpy(len(slots) - 1 - from_the_end).to(slots.device)
            slots, hidden = slots[last], {layer: each[last] for layer, each in hidden.items()}
        for table in self.tables.values():
            own = [hidden[layer] for layer in table.watch.source.layers]
            table.scores.index_copy_(0, slots, table.watch.token_scores(torch.cat(own, -1) if own[1:] else own[0]))
        self._hidden, self._slots, self._waiting = [], [], 0

"""Token scores, kept in the same slots as the engine's keys and values.

Every token in the prefix cache has its scores here: they are written by the same pass, and overwritten when the
block is used again. Keeping scores and not pooled states lets each request read its own roles of a shared prefix, and
lets a prompt read what an earlier request generated.
"""

from collections.abc import Sequence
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


class ScoreCache:
    def __init__(self, watch: Watch, like: Tensor, blocks: int, block_size: int) -> None:
        """`like` is any tensor of token scores, whose type, device and trailing shape the cache takes."""
        self._watch, self._block_size = watch, block_size
        # A slot that was never written fails the sequence that reads it.
        self._scores = like.new_full((blocks * block_size, *like.shape[1:]), torch.nan)
        self._hidden: list[Tensor] = []
        self._slots: list[Tensor] = []
        self._waiting = 0

    def write(self, hidden: Tensor, slots: Tensor) -> None:
        """Keep `[tokens, width]`, to be scored with later steps. Call `flush` before any slot is written again."""
        self._hidden.append(hidden)
        self._slots.append(slots)
        self._waiting += len(slots)
        if self._waiting >= TOKENS_UNSCORED:
            self.flush()

    @torch.inference_mode()
    def flush(self) -> None:
        if self._slots:
            self._scores.index_copy_(0, torch.cat(self._slots), self._watch.token_scores(torch.cat(self._hidden)))
            self._hidden, self._slots, self._waiting = [], [], 0

    def read(self, sequences: Sequence[CachedSequence]) -> None:
        """Bring each track up to its length."""
        self.flush()
        spans, slots, at = [], [], 0
        for track, blocks, length in sequences:
            first = track.seen // self._block_size
            block, offset = np.divmod(np.arange(track.seen, length), self._block_size)
            slots.append(np.array(blocks[first:])[block - first] * self._block_size + offset)
            spans.append(Span(track, track.seen, at, len(offset)))
            at += len(offset)
        every = np.concatenate(slots)
        self._watch.pool(lambda places: self._scores[torch.from_numpy(every[places])], spans)

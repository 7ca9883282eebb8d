"""Sequences of unequal length, packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Segments:
    """Where each row lies in a packed `[tokens, ...]` tensor. Every row has at least one token."""

    lengths: Tensor
    """`[rows]`"""
    tokens: int

    @classmethod
    def of(cls, lengths: Sequence[int] | np.ndarray, device: torch.device | str = "cpu") -> "Segments":
        counts = np.asarray(lengths, dtype=np.int64)
        return cls(torch.tensor(counts, device=device), int(counts.sum()))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def ends(self) -> Tensor:
        return self.lengths.cumsum(0)

    @cached_property
    def starts(self) -> Tensor:
        return self.ends - self.lengths

    @cached_property
    def index(self) -> Tensor:
        """`[tokens]`: 0, 1, 2, ..."""
        return torch.arange(self.tokens, device=self.lengths.device)

    @cached_property
    def row(self) -> Tensor:
        """`[tokens]`: the row of each token."""
        return torch.repeat_interleave(self.lengths, output_size=self.tokens)

    def sum(self, values: Tensor) -> Tensor:
        """`[tokens, ...]` to `[rows, ...]`."""
        return values.new_zeros(len(self), *values.shape[1:]).index_add(0, self.row, values)

    def argmax(self, values: Tensor, at: Tensor | None = None) -> Tensor:
        """Where each row peaks, `[rows, ...]`. Token `j` is `values[at[j]]`, by default `values[j]`."""
        # An embedding bag is torch's only segmented maximum that also gives the positions.
        at, maximum = self.index if at is None else at, 2
        *_, best = torch.embedding_bag(values.detach().flatten(1), at, self.starts, False, maximum)
        return best.view(len(self), *values.shape[1:])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())

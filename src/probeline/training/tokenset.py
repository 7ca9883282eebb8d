"""The scaled tokens of the training rows: on the device if they fit, else read from the store as needed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from probeline._util.hardware import fast_dtype, rounded_up
from probeline.activations.store.store import Store
from probeline.nn import Scaler
from probeline.nn.segments import ranges
from probeline.training.excerpts import Excerpts

SAMPLE_VALUES = 1 << 23
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
MAX_CPU_BYTES = 2 << 30
"""More activations than this are streamed. A copy would be little faster than the system's page cache."""


def fit_scaler(store: Store) -> Scaler:
    """Fit to a sample that takes the same number of tokens, at most, from each of many rows."""
    width = next(store.read(0)).shape[1]
    chosen = np.unique(np.linspace(0, len(store) - 1, 1024).astype(int))
    each = max(4, SAMPLE_VALUES // width // len(chosen))
    # The sample must not depend on how the rows lie on disk.
    sample = {
        at: piece[np.sort(np.random.default_rng(at).permutation(len(piece))[:each])]
        for at, piece in store.select([store.rows[at] for at in chosen]).stream(first_only=True)
    }
    return Scaler.fit(torch.cat([sample[at] for at in range(len(chosen))]))


class TokenSet:
    """Gives batches of scaled tokens. `memory` is the most gigabytes to keep on the device."""

    def __init__(self, examples: Excerpts, scaler: Scaler, device: torch.device, memory: float | None = None) -> None:
        self.examples, self.device, self.dtype = examples, device, fast_dtype(device)
        self.lengths = examples.lengths
        self.labels = torch.tensor([row.label for row in examples.rows], dtype=torch.float32, device=device)
        self.width = len(scaler.scale)
        self._scaler = Scaler(self.width).to(device)
        self._scaler.load_state_dict(scaler.state_dict())
        self._starts = self.lengths.cumsum() - self.lengths
        self._in_memory: Tensor | None = None
        size = int(self.lengths.sum()) * self.width * self.dtype.itemsize
        if size <= (_memory_budget(device) if memory is None else memory * 1e9):
            self._in_memory = self._load(np.arange(len(examples)))

    @property
    def streamed(self) -> bool:
        return self._in_memory is None

    def batch(self, rows: np.ndarray) -> Tensor:
        """A new tensor of these rows' tokens, end to end, padded to the length of `rounded_up`."""
        if self._in_memory is None:
            return self._load(rows)
        index = ranges(self._starts[rows], self.lengths[rows])
        index = np.pad(index, (0, rounded_up(len(index)) - len(index)))
        return self._in_memory.index_select(0, torch.from_numpy(index).to(self.device))

    def chunks(self, row: int, size: int, only: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """A long row's tokens, or those where `only` is true, as positions and new, padded tensors."""
        start = int(self._starts[row])
        pieces = (
            self.examples.read(row) if self._in_memory is None else [self._in_memory[start : start + self.lengths[row]]]
        )
        at = 0
        for piece in pieces:
            wanted = torch.arange(len(piece)) if only is None else only[at : at + len(piece)].nonzero()[:, 0].cpu()
            for index in wanted.split(size) if len(wanted) else ():
                padded = torch.nn.functional.pad(index, (0, rounded_up(len(index)) - len(index)))
                x = piece.index_select(0, padded.to(piece.device))
                yield (
                    index + at,
                    self._scaler(x.to(self.device, self._scaling_dtype(x))).to(self.dtype) if self.streamed else x,
                )
            at += len(piece)

    def _scaling_dtype(self, x: Tensor) -> torch.dtype:
        """Centring must come before any rounding, or a feature with a large mean would lose its detail."""
        return self.dtype if x.dtype == self.dtype else torch.float32

    def _load(self, rows: np.ndarray) -> Tensor:
        ends = self.lengths[rows].cumsum()
        total, cursor = int(ends[-1]), ends - self.lengths[rows]
        x = torch.empty(rounded_up(total), self.width, dtype=self.dtype, device=self.device)
        for at, piece in self.examples.stream(rows):
            self._scaler(piece.to(self.device, self._scaling_dtype(piece)), out=x[cursor[at] : cursor[at] + len(piece)])
            cursor[at] += len(piece)
        x[total:] = 0
        return x


def _memory_budget(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] * 0.6
    stated = [path.read_text().strip() for path in map(Path, CGROUP_LIMITS) if path.exists()]
    limits = [psutil.virtual_memory().available, *(int(each) for each in stated if each.isdigit())]
    return min(MAX_CPU_BYTES, min(limits) / 4)

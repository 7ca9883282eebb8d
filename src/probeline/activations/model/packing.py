"""Many sequences in one forward pass, with every shared beginning computed once.

Sorted sequences form a tree of tokens, laid out depth first. A token attends to its ancestors only.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from probeline._util.hardware import rounded_up

SHAPE_STEP = 64


class Unpackable(Exception):
    """The model's attention does something that the tree's does not."""


def shared_length(a: np.ndarray, b: np.ndarray) -> int:
    """The length of the beginning that `a` and `b` have in common."""
    shortest = min(len(a), len(b))
    differences = np.flatnonzero(a[:shortest] != b[:shortest])
    return int(differences[0]) if len(differences) else shortest


class Tree:
    """`ids` and `positions` are `[nodes]`. `paths[i]` holds the node of each token of sequence `i`."""

    def __init__(self, sequences: Sequence[np.ndarray]) -> None:
        self.paths: list[np.ndarray] = []
        previous = path = np.zeros(0, np.int64)
        count = 0
        for sequence in sequences:
            shared = shared_length(previous, sequence)
            fresh = np.arange(count, count + len(sequence) - shared)
            previous, path, count = sequence, np.concatenate([path[:shared], fresh]), count + len(fresh)
            self.paths.append(path)
        size = rounded_up(count, SHAPE_STEP)
        self.ids = np.full(size, sequences[0][0], np.int64)
        self.positions = np.zeros(size, np.int64)
        self._last = np.arange(size)
        """Each node's last descendant: `j` is an ancestor of `i` when `j <= i <= last[j]`."""
        for sequence, path in zip(sequences, self.paths, strict=True):
            self.ids[path], self.positions[path] = sequence, np.arange(len(path))
            self._last[path] = np.maximum(self._last[path], path[-1])

    def block(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that queries `start:stop` may need, and `[queries, those nodes]`: which they do see."""
        keys = np.flatnonzero(self._last[:stop] >= start)
        queries = np.arange(start, stop)[:, None]
        return keys, (keys <= queries) & (queries <= self._last[keys])


@dataclass
class TreeAttention:
    """An attention function for transformers, over one tree. It costs the depth per token, not the size."""

    tree: Tree
    calls: int = 0
    _blocks: dict[tuple[torch.device, int], list[tuple[slice, Tensor, Tensor]]] = field(default_factory=dict)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Tensor:
        """`[1, heads, nodes, size]` to `[1, nodes, heads, size]`."""
        if mask is not None or any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
            raise Unpackable
        self.calls += 1
        shared, group = key.shape[1], query.shape[1] // key.shape[1]
        # Query heads that share their keys become more queries of one head.
        query = query[0].unflatten(0, (shared, group)).transpose(1, 2).reshape(1, shared, -1, query.shape[-1])
        key, value = key[0].transpose(0, 1).contiguous(), value[0].transpose(0, 1).contiguous()
        parts = [
            scaled_dot_product_attention(
                query[:, :, queries],
                key.index_select(0, keys).transpose(0, 1)[None],
                value.index_select(0, keys).transpose(0, 1)[None],
                attn_mask=bias,
                scale=options.get("scaling"),
            )
            for queries, keys, bias in self._plan(query, group)
        ]
        return torch.cat([part.unflatten(2, (-1, group)).transpose(1, 2) for part in parts], dim=1).flatten(2, 3)

    def _plan(self, like: Tensor, group: int) -> list[tuple[slice, Tensor, Tensor]]:
        if (like.device, group) not in self._blocks:
            nodes, step = len(self.tree.ids), 64 if like.is_cpu else 1024
            plan = self._blocks[like.device, group] = []
            for start in range(0, nodes, step):
                stop = min(start + step, nodes)
                keys, seen = self.tree.block(start, stop)
                bias = torch.from_numpy(np.where(seen, np.float32(0), np.float32(-np.inf))).to(like)
                queries = slice(start * group, stop * group)
                plan.append((queries, torch.from_numpy(keys).to(like.device), bias.repeat_interleave(group, 0)))
        return self._blocks[like.device, group]

"""A model cut after its deepest wanted layer, run on token ids for its residual stream."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from probeline._util.errors import ProbelineError
from probeline._util.hardware import pick_device
from probeline.activations.model.cpu_layers import use_cpu_layers
from probeline.activations.model.hooks import ResidualHooks, StopForward
from probeline.activations.model.loading import load_blocks
from probeline.activations.model.packing import Tree, TreeAttention, Unpackable, shared_length
from probeline.activations.tokens import Window

TREE = "probeline_tree"
LOCAL_LIMITS = ("sliding_window", "attention_chunk_size", "original_max_position_embeddings", "index_topk")
"""Past these lengths attention is no longer plainly causal, or positions are encoded another way."""
_attention: ContextVar[TreeAttention] = ContextVar("attention")


def _attend(_: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any) -> Any:
    return _attention.get()(query, key, value, attention_mask, **options), None


AttentionInterface.register(TREE, _attend)


class TruncatedModel:
    """The first blocks of a language model."""

    def __init__(self, folder: Path, name: str, layers: Sequence[int], dtype: str, device: str | None = None) -> None:
        self.device = pick_device(device)
        self.dtype: torch.dtype = getattr(torch, dtype)
        device_map = "auto" if device is None and self.device.type == "cuda" else self.device
        self._name, self._layers = name, layers
        self._decoder, self._blocks = load_blocks(folder, name, max(1, *layers), self.dtype, device_map)
        use_cpu_layers(self._blocks)
        self._lock = threading.Lock()

        config = self._decoder.config
        self._budget = 2048 if self.device.type == "cpu" else 16384
        stated = {**config.to_dict(), **(getattr(config, "rope_parameters", None) or {})}
        self._rounding = 1e-4 if self.dtype == torch.float32 else 0.04
        self._longest_packed = min(self._budget, *(stated.get(name) or self._budget for name in LOCAL_LIMITS))
        if self._looks_ahead():
            raise ProbelineError(f"In {name} tokens see later ones. probeline reads decoder-only models.")
        self.packs = self._packs_exactly()

    def replica(self) -> Self:
        """The same weights in other modules, so that another thread can run a pass without waiting for this one's."""
        held = [value for module in self._decoder.modules() for value in vars(module).values()]
        shared = [*self._decoder.parameters(), *self._decoder.buffers(), *held]
        memo: dict[int, Any] = {id(each): each for each in shared if isinstance(each, Tensor)}
        return copy.deepcopy(self, memo | {id(self._lock): threading.Lock()})

    def run(self, windows: Sequence[Window]) -> Iterator[tuple[int, Tensor]]:
        """Yield each window's index and `[layers, kept tokens, width]`, in whatever order is fastest."""
        order = range(len(windows))
        short = [i for i in order if len(windows[i].ids) <= self._longest_packed]
        batches = [[i] for i in order if len(windows[i].ids) > self._longest_packed]
        batches += self._trees(windows, short) if self.packs else self._rectangles(windows, short)
        for batch in batches:
            sequences = [windows[i].ids for i in batch]
            with self._lock:
                hidden, paths = (self._packed if self.packs and len(batch) > 1 else self._padded)(sequences)
                if len(batch) > 1 and not hidden.sum().isfinite():
                    # NaN passes through attention masks, so only rows run alone show which is at fault.
                    alone = [self._padded([ids])[0] for ids in sequences]
                    starts = np.cumsum([0, *map(len, sequences)])
                    hidden, paths = torch.cat(alone, dim=1), list(map(np.arange, starts, starts[1:]))
            kept = [path[windows[i].keep] for i, path in zip(batch, paths, strict=True)]
            chosen = hidden.index_select(1, torch.from_numpy(np.concatenate(kept)).to(hidden.device)).cpu()
            yield from zip(batch, chosen.split([len(each) for each in kept], dim=1), strict=True)

    def _trees(self, windows: Sequence[Window], indices: list[int]) -> Iterator[list[int]]:
        batch: list[int] = []
        nodes = tokens = 0
        for i in sorted(indices, key=lambda i: windows[i].ids.tobytes()):
            ids = windows[i].ids
            nodes += len(ids) - (shared_length(windows[batch[-1]].ids, ids) if batch else 0)
            tokens += len(ids)
            if batch and (nodes > self._budget or tokens > 16 * self._budget):
                yield batch
                batch, nodes, tokens = [], len(ids), len(ids)
            batch.append(i)
        if batch:
            yield batch

    def _rectangles(self, windows: Sequence[Window], indices: list[int]) -> Iterator[list[int]]:
        order = sorted(indices, key=lambda i: -len(windows[i].ids))
        at = 0
        while at < len(order):
            count = self._budget // len(windows[order[at]].ids)
            yield order[at : at + count]
            at += count

    def _padded(self, sequences: Sequence[np.ndarray]) -> tuple[Tensor, list[np.ndarray]]:
        """The model's own attention. Padding goes on the right, where no real token can see it."""
        longest = max(map(len, sequences))
        ids = np.stack([np.pad(each, (0, longest - len(each)), "edge") for each in sequences])
        paths = [at * longest + np.arange(len(each)) for at, each in enumerate(sequences)]
        return self._forward(input_ids=ids), paths

    def _packed(self, sequences: Sequence[np.ndarray]) -> tuple[Tensor, list[np.ndarray]]:
        tree, config = Tree(sequences), self._decoder.config
        attention, usual = TreeAttention(tree), config._attn_implementation
        previous = _attention.set(attention)
        config._attn_implementation = TREE
        try:
            hidden = self._forward(input_ids=tree.ids[None], position_ids=tree.positions[None])
        finally:
            config._attn_implementation = usual
            _attention.reset(previous)
        # A block that made no call mixes tokens in some other way, which would cross rows.
        if attention.calls != max(self._layers):
            raise Unpackable
        return hidden, tree.paths

    def _looks_ahead(self) -> bool:
        """An embedding model may have a decoder's configuration, and attend both ways."""
        hidden, (first, second) = self._padded([np.array([10, 11, 12, 13]), np.array([10, 21, 22, 23])])
        return relative_gap(hidden[-1, first[:1]], hidden[-1, second[:1]]) > self._rounding

    def _packs_exactly(self) -> bool:
        """Packing needs a model that mixes tokens through attention alone, and honours position ids."""
        if not self._decoder._supports_attention_backend or any(
            isinstance(m, nn.Conv1d) for m in self._blocks.modules()
        ):
            return False
        # Llama 4 scales queries by their place in the batch, which only a long batch would show.
        if getattr(self._decoder.config, "attn_temperature_tuning", False):
            return False
        sequences = [np.arange(start, start + min(12, self._longest_packed)) for start in (10, 30, 50)]
        try:
            packed, packed_paths = self._packed(sequences)
        except Unpackable:
            return False
        padded, padded_paths = self._padded(sequences)
        return relative_gap(packed[-1, packed_paths[-1]], padded[-1, padded_paths[-1]]) < self._rounding

    @torch.no_grad()
    def _forward(self, options: dict[str, Any] | None = None, /, **inputs: np.ndarray) -> Tensor:
        """`[layers, all positions, width]`. `options` go to the model, which by default keeps no cache."""
        tensors = {name: torch.from_numpy(each).long().to(self.device) for name, each in inputs.items()}
        with ResidualHooks(self._blocks, self._layers, stop_early=True) as hooks, suppress(StopForward):
            self._decoder(**tensors, **(options or {"use_cache": False}))
        recorded = hooks.drain()
        if any(hidden.ndim != 3 for hidden in recorded.values()):
            raise ProbelineError(f"{self._name} has several residual streams. probeline reads models that have one.")
        return torch.stack([recorded[layer].flatten(0, 1).to(self.device, self.dtype) for layer in self._layers])


def relative_gap(got: Tensor, wanted: Tensor) -> float:
    """The relative distance of a typical token."""
    return float(((got.float() - wanted).norm(dim=-1) / wanted.float().norm(dim=-1)).median())

"""Running a truncated model from where an earlier pass ended, with transformers' key/value cache."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from probeline.activations.model.truncated import TruncatedModel, relative_gap

CHUNK = 2048
"""The most tokens in one resumed pass. Its attention mask holds this many values for each token of the sequence."""


class Past(NamedTuple):
    """The model's state after `length` tokens. Nothing changes it, so any number of passes may resume from it."""

    cache: Any
    length: int

    @property
    def nbytes(self) -> int:
        return sum(each.untyped_storage().nbytes() for layer in self.cache.layers for each in _tensors(vars(layer)))


class ResumableModel(TruncatedModel):
    """With attention alone, a pass can resume at any token of a `Past`. With recurrent layers, only at its end."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, depth = self._decoder.config, max(1, *self._layers)
        parameters = inspect.signature(self._decoder.forward).parameters
        self._cache_argument = next(
            (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
        )
        self._takes_positions = "position_ids" in parameters
        # This encoding changes every position's keys once a sequence passes the stated length.
        rope = getattr(config, "rope_parameters", None) or {}
        switch = {**config.to_dict(), **rope}.get("original_max_position_embeddings")
        self._longest: float = switch if switch and rope.get("rope_type") == "longrope" else np.inf
        try:
            kinds = {type(layer) for layer in DynamicCache(config=config).layers[:depth]}
            self.rewinds = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
            exact = self._resumes_exactly()
        except Exception:  # A model may have a cache of its own, and fails in its own way on any other.
            self.rewinds = exact = False
        if not exact:
            self._longest = 0

    def can_keep(self, length: int) -> bool:
        """Whether passes over this many tokens can leave a `Past` and use one."""
        return length <= self._longest

    def resumable_length(self, past: Past, shared: int) -> int:
        """Where a sequence resumes that has its first `shared` tokens in common with that of `past`."""
        return min(shared, past.length) if self.rewinds else past.length * (shared >= past.length)

    def resume(self, past: Past | None, start: int, ids: np.ndarray, settled: int) -> tuple[Tensor, Past]:
        """`[layers, tokens, width]` of `ids[start:]`, and a `Past` from which to resume after `ids[:settled]`."""
        with self._lock:
            cache = self._copy(past, start) if past and start else self._empty()
            end = len(ids) if self.rewinds else max(start, settled)
            parts = list(self._extend(cache, ids, start, end))
            kept = Past(cache, end)
            if end < len(ids):
                parts += self._extend(self._copy(kept, end), ids, end, len(ids))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1), kept

    def _extend(self, cache: Any, ids: np.ndarray, start: int, end: int) -> Iterator[Tensor]:
        for at in range(start, end, step := CHUNK if start else max(1, end)):
            inputs = {"input_ids": ids[None, at : min(at + step, end)]}
            if self._takes_positions:
                inputs["position_ids"] = np.arange(at, min(at + step, end))[None]
            yield self._forward({self._cache_argument: cache, "use_cache": True}, **inputs)

    def _empty(self) -> Any:
        if self.rewinds:
            # Without a configuration every layer keeps all its tokens. The model's mask still applies a sliding window.
            return DynamicCache()
        return DynamicCache(config=self._decoder.config)

    def _copy(self, past: Past, length: int) -> Any:
        if not self.rewinds:
            return copy.deepcopy(past.cache)
        # These layers replace their tensors and never write into them, so the copy can share them.
        cache = copy.copy(past.cache)
        cache.layers = list(map(copy.copy, cache.layers))
        cache.crop(length - past.length)
        return cache

    def _resumes_exactly(self) -> bool:
        """Some recurrent layers ignore their state when they are given several tokens."""
        ids = np.arange(10, 24)
        _, past = self.resume(None, 0, ids[:12], 11)
        return relative_gap(self.resume(past, 11, ids, 14)[0][-1], self._padded([ids])[0][-1, 11:]) < self._rounding


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)

"""Hooks that take a transformers model's residual stream while it runs."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class DeepEnough(Exception):
    """Leaves a forward pass once every layer is taken."""


class Taps(ExitStack):
    """Hears only the thread that made it, so others may use the model meanwhile. Closing removes every hook."""

    def __init__(self, blocks: nn.ModuleList, layers: Iterable[int]) -> None:
        super().__init__()
        self._thread = threading.get_ident()
        self.last_pass = False
        """Set this when the next pass is only for the probes, to end it with `DeepEnough`."""
        self._taken: dict[int, list[Tensor]] = {layer: [] for layer in layers}
        for layer in self._taken:
            if layer:
                self.enter_context(blocks[layer - 1].register_forward_hook(partial(self._output, layer)))
            else:
                self.enter_context(blocks[0].register_forward_pre_hook(self._embeddings, with_kwargs=True))

    def drain(self) -> dict[int, Tensor]:
        """Each layer's `[rows, columns, width]` since the last call."""
        taken, self._taken = self._taken, {layer: [] for layer in self._taken}
        return {layer: each[0] if len(each) == 1 else torch.cat(each, 1) for layer, each in taken.items() if each}

    def _output(self, layer: int, _block: nn.Module, _args: Any, output: Any) -> None:
        if threading.get_ident() == self._thread:
            # A later block may write into its input.
            self._taken[layer].append((output if isinstance(output, Tensor) else output[0]).clone())
            if self.last_pass and layer == max(self._taken):
                raise DeepEnough

    def _embeddings(self, block: nn.Module, args: tuple[Any, ...], kwargs: Any = None) -> None:
        # Another thread that runs while the hook is being added or removed calls it without `kwargs`.
        if threading.get_ident() == self._thread:
            self._output(0, block, args, args[0] if args else kwargs["hidden_states"])

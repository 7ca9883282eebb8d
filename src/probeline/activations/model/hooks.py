"""Hooks that record a transformers model's residual stream while it runs."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class StopForward(Exception):
    """Ends a forward pass once every wanted layer is recorded."""


class ResidualHooks(ExitStack):
    """Records only the passes of the thread that made it, so others may use the model. Closing removes every hook.

    Layer k is the output of block k, and layer 0 the input of the first block.
    """

    def __init__(self, blocks: nn.ModuleList, layers: Iterable[int], *, stop_early: bool = False) -> None:
        super().__init__()
        self._thread = threading.get_ident()
        self.stop_early = stop_early
        """While this is set, a pass raises `StopForward` after the deepest wanted layer."""
        self._recorded: dict[int, list[Tensor]] = {layer: [] for layer in layers}
        for layer in self._recorded:
            if layer:
                self.enter_context(blocks[layer - 1].register_forward_hook(partial(self._output, layer)))
            else:
                self.enter_context(blocks[0].register_forward_pre_hook(self._embeddings, with_kwargs=True))

    def drain(self) -> dict[int, Tensor]:
        """Each layer's `[rows, columns, width]` since the last call."""
        recorded, self._recorded = self._recorded, {layer: [] for layer in self._recorded}
        return {layer: each[0] if len(each) == 1 else torch.cat(each, 1) for layer, each in recorded.items() if each}

    def _output(self, layer: int, _block: nn.Module, _args: Any, output: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        hidden = output if isinstance(output, Tensor) else output[0]
        if self.stop_early and layer == max(self._recorded):
            self._recorded[layer].append(hidden)
            raise StopForward
        # A later block may write into its input.
        self._recorded[layer].append(hidden.clone())

    def _embeddings(self, block: nn.Module, args: tuple[Any, ...], kwargs: Any = None) -> None:
        # Another thread that runs while the hook is being added or removed calls it without `kwargs`.
        if threading.get_ident() == self._thread:
            self._output(0, block, args, args[0] if args else kwargs["hidden_states"])

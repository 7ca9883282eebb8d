"""Hooks that copy the residual stream of a vLLM model into fixed buffers. This module does not import vLLM.

The hooks are added before the model is compiled, so they become part of its graphs. A graph that is replayed writes to
the addresses that it was captured with, which is why the buffers are fixed.
"""

import dis
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probeline._util.errors import ProbelineError

STREAM_ARGUMENTS = ("hidden_states", "x")


class ResidualTap:
    """Layer k is the output of block k, and layer 0 the input of the first block."""

    def __init__(self, model: nn.Module, depth: int, layers: Sequence[int], like: Tensor) -> None:
        """`like` is `[the most tokens in a step, width]`, in the model's type and on its device."""
        blocks = _blocks(model, depth)
        self._buffers = {layer: torch.full_like(like, torch.nan) for layer in layers}
        for layer, buffer in self._buffers.items():
            # The compiler finds a buffer again by its place in the model.
            if layer:
                block = blocks[layer - 1]
                block.probeline_output = buffer
                block.register_forward_hook(_copy_sum if _defers_addition(block) else _copy_output)
            else:
                blocks[0].probeline_input = buffer
                hook = partial(_copy_input, *_stream_argument(blocks[0]))
                blocks[0].register_forward_pre_hook(hook, with_kwargs=True)

    def read(self, count: int) -> dict[int, Tensor]:
        """A copy of each layer's `[count, width]` from the last pass."""
        return {layer: buffer[:count].clone() for layer, buffer in self._buffers.items()}


def _blocks(model: Any, depth: int) -> nn.ModuleList:
    """The language model's list of blocks, found by structure and not by name."""
    language = model.get_language_model() if hasattr(model, "get_language_model") else model
    for module in language.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise ProbelineError(f"Cannot find the {depth} blocks of vLLM's {type(model).__name__}. Use probeline serve.")


def _defers_addition(block: nn.Module) -> bool:
    """Whether the block returns two terms whose sum is the stream, and leaves the addition to the next block's norm.

    Such a block reads its `residual` argument. Others, such as Granite's, take and return one too, but overwrite it.
    """
    if "residual" not in inspect.signature(block.forward).parameters:
        return False
    for step in dis.get_instructions(inspect.unwrap(block.forward)):
        if "FAST" in step.opname and "residual" in (step.argval if isinstance(step.argval, tuple) else [step.argval]):
            return step.opname.startswith("LOAD")
    return False


def _stream_argument(block: nn.Module) -> tuple[int, str]:
    for at, name in enumerate(inspect.signature(block.forward).parameters):
        if name in STREAM_ARGUMENTS:
            return at, name
    raise ProbelineError(f"Cannot find the input of vLLM's {type(block).__name__}. Use a layer above 0.")


def _copy_input(at: int, name: str, block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    hidden = kwargs[name] if name in kwargs else args[at]
    block.probeline_input[: hidden.shape[0]].copy_(hidden)


def _copy_output(block: Any, _args: Any, output: Any) -> None:
    hidden = output if isinstance(output, Tensor) else output[0]
    block.probeline_output[: hidden.shape[0]].copy_(hidden)


def _copy_sum(block: Any, args: Any, output: Any) -> None:
    whole = isinstance(output, Tensor) or output[1] is None
    _copy_output(block, args, output if whole else output[0] + output[1])

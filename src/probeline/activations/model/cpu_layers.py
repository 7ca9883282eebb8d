"""Faster stand-ins for a loaded model's layers on the CPU. They give the same result up to rounding."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from probeline._util.hardware import has_onednn, onednn_linear

TYPICAL_TOKENS = 2048


class PrepackedLinear(nn.Module):
    """Keeps the weight in the layout of oneDNN's kernel, which otherwise rearranges it at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_TOKENS)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x, self.weight, self.bias)


class LeanRmsNorm(nn.Module):
    """Two passes over the input, where the usual definition makes six and a float32 copy."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = weight, epsilon

    def forward(self, x: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
        return (x * (norm.square() / x.shape[-1] + self.epsilon).rsqrt().to(x.dtype)).mul_(self.weight)


def use_cpu_layers(blocks: nn.ModuleList) -> None:
    """Swap the stand-ins in, for the families whose blocks are known to use these layers plainly."""
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            faster = _stand_in(layer, type(parent).__name__)
            if faster is not None:
                setattr(parent, name, faster)


def _stand_in(layer: Any, parent: str) -> nn.Module | None:
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, Tensor) or not has_onednn(weight):
        return None
    # Routers and state-space mixers read their layers' weights directly.
    if parent.endswith(("Attention", "MLP")) and parent.startswith(PLAIN_FAMILIES):
        if type(layer) is nn.Linear:
            return PrepackedLinear(weight, layer.bias)
        if type(layer) is Conv1D:
            return PrepackedLinear(weight.T, layer.bias)
    if type(layer).__name__ in PLAIN_NORMS:
        return LeanRmsNorm(weight, layer.variance_epsilon)
    return None


PLAIN_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Gemma", "Phi3", "Olmo", "SmolLM3", "GPT2", "GPTNeoX")
PLAIN_NORMS = (
    "LlamaRMSNorm",
    "MistralRMSNorm",
    "Qwen2RMSNorm",
    "Qwen3RMSNorm",
    "Phi3RMSNorm",
    "SmolLM3RMSNorm",
)

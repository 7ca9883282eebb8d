"""Stand-ins for the ways in which vLLM's blocks pass on the stream. tests/serving/vllm has the real ones."""

import pytest
import torch
from torch import nn

from probeline.activations.vllm.tap import ResidualTap


class Deferring(nn.Module):
    """It adds in place, as CUDA's fused norm does."""

    def forward(self, positions, hidden_states, residual):
        residual = hidden_states if residual is None else residual.add_(hidden_states)
        return torch.ones_like(residual), residual


class Overwriting(nn.Module):
    def forward(self, positions, hidden_states, residual):
        residual = hidden_states
        return residual + 1, residual


@pytest.mark.parametrize("block", [Deferring, Overwriting])
def test_each_layer_is_the_whole_stream_and_outlasts_later_blocks(block):
    model = nn.ModuleDict({"layers": nn.ModuleList(block() for _ in range(3))})
    tap = ResidualTap(model, 3, [0, 1, 3], torch.empty(4, 1))
    hidden, residual = torch.zeros(2, 1), None
    for layer in model.layers:
        hidden, residual = layer(None, hidden, residual)
    assert {layer: each.flatten().tolist() for layer, each in tap.read(2).items()} == {0: [0, 0], 1: [1, 1], 3: [3, 3]}

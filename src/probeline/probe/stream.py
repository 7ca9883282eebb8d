"""Scoring sequences while they grow."""

import torch
from torch import Tensor

from probeline.architectures import Architecture
from probeline.errors import ProbelineError
from probeline.nn import Scaler, State
from probeline.probe.scoring import working_dtype
from probeline.ragged import Segments


class Stream:
    """One growing sequence. Its state has the same size after a million tokens as after one."""

    def __init__(self, network: Architecture, scaler: Scaler) -> None:
        self._network, self._scaler = network, scaler
        self.state: State | None = None

    @torch.no_grad()
    def push(self, activations: Tensor) -> float:
        """Add `[tokens, width]` or `[width]`, and return the logit of everything so far."""
        x, device = torch.atleast_2d(torch.as_tensor(activations)), self._network.bias.device
        if x.ndim != 2 or not len(x) or x.shape[1] != len(self._scaler.scale):
            raise ProbelineError(f"Push [tokens, {len(self._scaler.scale)}] activations, not {list(x.shape)}.")
        scores = self._network.token_scores(self._scaler(x.to(device, working_dtype(x.dtype, device))))
        if not scores.sum().isfinite():
            raise ProbelineError("These activations are not finite, so the sequence cannot be scored.")
        self.state = self._network.active.update(scores, Segments.of([len(x)], device), self.state)
        return float(self._network.logits(self.state).mean())

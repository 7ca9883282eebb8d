"""A row's scores token by token."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline.architectures import Architecture
from probeline.errors import ProbelineError
from probeline.nn import Scaler
from probeline.probe.scoring import scaled_chunks
from probeline.ragged import Segments


class Trace(NamedTuple):
    running: np.ndarray
    """`[tokens]`: the logit of the row up to and including each token."""
    local: np.ndarray
    """`[tokens]`: the logit if each token, or the window that ends in it, were all that the pool saw."""


@torch.no_grad()
def trace_row(network: Architecture, scaler: Scaler, pieces: Iterable[Tensor]) -> Trace:
    aggregation, device = network.active, network.bias.device
    state, parts = None, []
    for x, _, lengths in scaled_chunks(((0, torch.as_tensor(piece)) for piece in pieces), scaler, device):
        scores = network.token_scores(x)[: lengths[0]]
        if not scores.sum().isfinite():
            raise ProbelineError("These activations are not finite, so the row cannot be scored.")
        pooled = aggregation.running(scores, state), aggregation.local(scores, state)
        parts.append(torch.stack([(network.readout(each) + network.bias).mean(1) for each in pooled]).cpu())
        state = aggregation.update(scores, Segments.of(lengths, device), state)
    if not parts:
        raise ProbelineError("This row has no tokens, so it cannot be scored.")
    return Trace(*torch.cat(parts, dim=1).numpy())

"""A row's scores token by token."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probeline.architectures import Architecture
from probeline.errors import ProbelineError
from probeline.nn import Max, Scaler
from probeline.probe.scoring import scaled_chunks
from probeline.ragged import Segments


class Trace(NamedTuple):
    running: np.ndarray
    """`[tokens]`: the logit of the row up to and including each token."""
    local: np.ndarray
    """`[tokens]`: the logit if each token, or the window that ends in it, were all that the pool saw."""
    winners: np.ndarray
    """For each head of each member, the token at which its winning window ends. Empty unless the pool is a maximum."""


@torch.no_grad()
def trace_row(network: Architecture, scaler: Scaler, pieces: Iterable[Tensor]) -> Trace:
    aggregation, device = network.active, network.bias.device
    state, parts, peaks, places, done = None, [], [], [], 0
    for x, _, lengths in scaled_chunks(((0, torch.as_tensor(piece)) for piece in pieces), scaler, device):
        scores = network.token_scores(x)[: lengths[0]]
        if not scores.sum().isfinite():
            raise ProbelineError("These activations are not finite, so the row cannot be scored.")
        pooled = aggregation.running(scores, state), aggregation.local(scores, state)
        parts.append(torch.stack([(network.readout(each) + network.bias).mean(1) for each in pooled]).cpu())
        peak, place = pooled[1].flatten(1).max(0)
        peaks.append(peak)
        places.append(place + done)
        done += len(scores)
        state = aggregation.update(scores, Segments.of(lengths, device), state)
    if not parts:
        raise ProbelineError("This row has no tokens, so it cannot be scored.")
    running, local = torch.cat(parts, dim=1).numpy()
    winners = torch.stack(places).gather(0, torch.stack(peaks).argmax(0, keepdim=True))[0].cpu().numpy()
    return Trace(running, local, winners if isinstance(aggregation, Max) else winners[:0])

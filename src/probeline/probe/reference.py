"""A probe's logits on a fixed text, against which another engine's activations are checked."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from probeline._util.jobs import Mapper
from probeline.activations.extractor import Extractor
from probeline.architectures import Architecture
from probeline.probe.probe import CPU, Probe
from probeline.probe.record import Reference

TOLERANCE = 0.1
"""The largest `distance` that counts as rounding. docs/vllm.md has the measurements."""


@torch.inference_mode()
def token_logits(network: Architecture, scores: Tensor) -> np.ndarray:
    """`[tokens]`: each token's own logit, from its `[members, channels]`. It depends on no other token's scores."""
    return network.readout(network.active.local(scores)).mean(1).float().cpu().numpy()


def reference_for(probe: Probe, extractor: Extractor, mapper: Mapper = map) -> Reference:
    """`extractor` must be for the probe's model, and have its layers."""
    ids, hidden = extractor.reference(mapper)
    network, scaler = probe.parts(CPU)
    own = torch.cat([hidden[extractor.source.layers.index(layer)] for layer in probe.record.source.layers], -1)
    with torch.inference_mode():
        logits = token_logits(network, network.token_scores(scaler(own.float())))
    return Reference(str(probe.record.source.weights), tuple(ids), tuple(float(f"{each:.6g}") for each in logits))


def with_reference(probe: Probe, extractor: Extractor, mapper: Mapper = map) -> Probe:
    return replace(probe, record=replace(probe.record, reference=reference_for(probe, extractor, mapper)))


def distance(found: np.ndarray, wanted: np.ndarray, start: int = 1) -> float:
    """The mean difference from `start` on, as a share of how far `wanted` typically lies from its median.

    The first token is always left out. Its activation is often a hundred times the others.
    """
    spread = np.abs(wanted[1:] - np.median(wanted[1:])).mean()
    return float(np.abs(found[start:] - wanted[start:]).mean() / max(spread, 1e-6))

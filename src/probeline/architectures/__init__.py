"""Probe architectures, one per file. Importing one registers it."""

from probeline.architectures import (
    attention,
    ema,
    gated_bipolar,
    linear,
    mlp,
    multimax,
    rolling,
    token_vote,
    weighted_multimax,
)
from probeline.architectures.base import ARCHITECTURES, Architecture, build

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "attention",
    "build",
    "ema",
    "gated_bipolar",
    "linear",
    "mlp",
    "multimax",
    "rolling",
    "token_vote",
    "weighted_multimax",
]

"""Input scaling, fitted once and then frozen."""

import torch
from torch import Tensor, nn

OUTLIER_NORM = 5.0
"""Tokens this many times the median norm are left out of the statistics."""
MAX_RMS = 3.0
"""The largest root mean square that a standardised token keeps. A typical one has 1."""


class Scaler(nn.Module):
    """Standardises each feature, and shrinks the rare token, such as an attention sink, that stays huge."""

    scale: Tensor
    shift: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    @classmethod
    def fit(cls, sample: Tensor) -> "Scaler":
        """Fit to `[tokens, width]`."""
        sample = sample.float()
        norms = sample.norm(dim=1)
        typical = norms.median()
        usual = sample[norms <= OUTLIER_NORM * typical] if typical > 0 else sample
        spread, mean = torch.std_mean(usual, dim=0, correction=0)
        scaler = cls(sample.shape[1])
        # Rounded so that bfloat16 and float32 hardware apply the very same numbers.
        scaler.scale = torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 1).bfloat16().float()
        scaler.shift = (-mean * scaler.scale).bfloat16().float()
        return scaler

    def forward(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """Scale `[tokens, width]`. A token with an infinity or an overflowing norm comes out as NaN."""
        z = torch.addcmul(self.shift.to(x.dtype), x, self.scale.to(x.dtype), out=out)
        excess = torch.linalg.vector_norm(z, dim=1, keepdim=True) / (MAX_RMS * z.shape[1] ** 0.5)
        if z.is_cpu and excess.max() <= 1:
            return z
        return z.div_(excess.clamp(min=1).nan_to_num(nan=torch.nan, posinf=torch.nan))

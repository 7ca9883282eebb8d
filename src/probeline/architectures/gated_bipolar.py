import torch
from torch import Tensor
from torch.nn import functional

from probeline.architectures.base import Architecture
from probeline.errors import ProbelineError
from probeline.nn import Dense, Max, Seeds


class GatedBipolar(Architecture, name="gated-bipolar"):
    """Gated features, read at both their highest and their lowest token."""

    def __init__(
        self,
        seeds: Seeds,
        width: int,
        hidden: int = 100,
        gates: int = 64,
        l1: float = 1e-5,
        ortho: float = 1e-4,
    ) -> None:
        super().__init__(seeds)
        for name, weight in (("l1", l1), ("ortho", ortho)):
            if not 0 <= weight < torch.inf:
                raise ProbelineError(f"The option {name} of gated-bipolar must be finite and 0 or more, not {weight}.")
        self.first = Dense(seeds, width, hidden, relu=True)
        self.second = Dense(seeds, hidden, hidden)
        self.project = Dense(seeds, hidden, gates, bias=False)
        self.gate = Dense(seeds, hidden, gates, bias=False)
        self.out = Dense(seeds, 2 * gates, 1, bias=False)
        self.aggregation = Max()
        self.l1, self.ortho = l1, ortho

    def transform(self, x: Tensor) -> Tensor:
        # The norm has no gain or bias of its own: the first layer can express both.
        h = self.first(functional.layer_norm(x, x.shape[-1:]))
        gated = self.second(h, self.project) * functional.softplus(self.second(h, self.gate))
        return torch.cat([gated, -gated], dim=-1)

    def readout(self, pooled: Tensor) -> Tensor:
        return self.out(pooled)[..., 0]

    def penalty(self) -> Tensor:
        size = sum(layer.weight.abs().sum() for layer in self.children() if isinstance(layer, Dense))
        gram = self.project.weight.mT @ self.project.weight
        return self.l1 * size + self.ortho * (gram - torch.eye(gram.shape[-1], device=gram.device)).square().sum()

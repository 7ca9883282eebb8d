"""The built-in architectures. Defining a subclass with a name registers it."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from probeline._util.errors import ProbelineError
from probeline.architectures.base import Architecture
from probeline.nn import Aggregation, Dense, EmaMax, Max, Mean, RollingMax, Seeds, Softmax

SUREST = 60.0
"""Beyond this logit a token's doubt would round to zero in float32."""


class Linear(Architecture, name="linear"):
    """The mean of one direction over the tokens."""

    linear = True

    def __init__(self, seeds: Seeds, width: int) -> None:
        super().__init__(seeds)
        self.probe = Dense(seeds, width, 1, bias=False)
        self.aggregation = Mean()

    def transform(self, x: Tensor) -> Tensor:
        return self.probe(x)


class Ema(Linear, name="ema"):
    """Trained as `linear`, scored by the peak of a moving average."""

    def __init__(self, seeds: Seeds, width: int, alpha: float = 0.5) -> None:
        super().__init__(seeds, width)
        if not 0 < alpha <= 1:
            raise ProbelineError(f"The option alpha of ema must be above 0 and at most 1, not {alpha}.")
        self.swapped = EmaMax(alpha)


class Mlp(Architecture, name="mlp"):
    """The mean of a small network's one output over the tokens."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100) -> None:
        super().__init__(seeds)
        self.first = Dense(seeds, width, hidden, relu=True)
        self.second = Dense(seeds, hidden, 1)
        self.aggregation = Mean()

    def transform(self, x: Tensor) -> Tensor:
        return self.second(self.first(x))


class Heads(Architecture):
    """A two-layer MLP read by several heads. Under a weighted aggregation each has a query and a value."""

    slim: ClassVar = {"hidden": 32}

    def __init__(self, seeds: Seeds, width: int, hidden: int, heads: int, aggregation: Aggregation) -> None:
        super().__init__(seeds)
        self.first = Dense(seeds, width, hidden, relu=True)
        self.second = Dense(seeds, hidden, hidden)
        self.heads = Dense(seeds, hidden, 2 * heads if aggregation.weighted else heads, bias=False)
        self.aggregation = aggregation

    def transform(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), self.heads)


class Attention(Heads, name="attention"):
    """Each head takes a softmax-weighted mean over the whole row, which long input dilutes."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, Softmax())


class MultiMax(Heads, name="multimax"):
    """Each head takes its highest token."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, Max())


class WeightedMultiMax(MultiMax, name="weighted-multimax"):
    """`multimax` with a learned weight for each head."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads)
        self.mix = seeds.constant(heads, value=1.0)

    def readout(self, pooled: Tensor) -> Tensor:
        return (pooled * self.mix).sum(-1)


class Rolling(Heads, name="rolling"):
    """Each head takes its highest window, a softmax-weighted mean of a few tokens."""

    slim: ClassVar = {**Heads.slim, "window": 5}

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10, window: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, RollingMax(window))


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


class TokenVote(Architecture, name="token-vote"):
    """Logistic regression on each token. A row's probability is the mean of its tokens'. `layers` fits it."""

    compared = False

    def __init__(self, seeds: Seeds, width: int) -> None:
        super().__init__(seeds)
        self.probe = Dense(seeds, width, 1)
        self.aggregation = Mean()

    def transform(self, x: Tensor) -> Tensor:
        logit = self.probe(x).to(torch.promote_types(x.dtype, torch.float32)).clamp(-SUREST, SUREST)
        # Both p and 1 - p are pooled, since subtracting would lose the smaller one.
        return torch.cat([logit, -logit], dim=-1).sigmoid()

    def readout(self, pooled: Tensor) -> Tensor:
        return pooled[..., 0].log() - pooled[..., 1].log()

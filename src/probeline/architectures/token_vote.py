import torch
from torch import Tensor

from probeline.architectures.base import Architecture
from probeline.nn import Dense, Mean, Seeds

SUREST = 60.0
"""Beyond this logit a token's doubt would round to zero in float32."""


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

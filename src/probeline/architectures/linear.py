from torch import Tensor

from probeline.architectures.base import Architecture
from probeline.nn import Dense, Mean, Seeds


class Linear(Architecture, name="linear"):
    """The mean of one direction over the tokens."""

    linear = True

    def __init__(self, seeds: Seeds, width: int) -> None:
        super().__init__(seeds)
        self.probe = Dense(seeds, width, 1, bias=False)
        self.aggregation = Mean()

    def transform(self, x: Tensor) -> Tensor:
        return self.probe(x)

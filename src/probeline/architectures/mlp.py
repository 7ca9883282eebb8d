from torch import Tensor

from probeline.architectures.base import Architecture
from probeline.nn import Dense, Mean, Seeds


class Mlp(Architecture, name="mlp"):
    """The mean of a small network's one output over the tokens."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100) -> None:
        super().__init__(seeds)
        self.first = Dense(seeds, width, hidden, relu=True)
        self.second = Dense(seeds, hidden, 1)
        self.aggregation = Mean()

    def transform(self, x: Tensor) -> Tensor:
        return self.second(self.first(x))

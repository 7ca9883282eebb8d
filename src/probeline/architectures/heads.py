from typing import ClassVar

from torch import Tensor

from probeline.architectures.base import Architecture
from probeline.nn import Aggregation, Dense, Seeds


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

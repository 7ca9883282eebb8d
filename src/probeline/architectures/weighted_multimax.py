from torch import Tensor

from probeline.architectures.multimax import MultiMax
from probeline.nn import Seeds


class WeightedMultiMax(MultiMax, name="weighted-multimax"):
    """`multimax` with a learned weight for each head."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads)
        self.mix = seeds.constant(heads, value=1.0)

    def readout(self, pooled: Tensor) -> Tensor:
        return (pooled * self.mix).sum(-1)

from probeline.architectures.heads import Heads
from probeline.nn import Seeds, Softmax


class Attention(Heads, name="attention"):
    """Each head takes a softmax-weighted mean over the whole row, which long input dilutes."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, Softmax())

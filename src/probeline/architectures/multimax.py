from probeline.architectures.heads import Heads
from probeline.nn import Max, Seeds


class MultiMax(Heads, name="multimax"):
    """Each head takes its highest token."""

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, Max())

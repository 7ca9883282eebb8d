from typing import ClassVar

from probeline.architectures.heads import Heads
from probeline.nn import RollingMax, Seeds


class Rolling(Heads, name="rolling"):
    """Each head takes its highest window, a softmax-weighted mean of a few tokens."""

    slim: ClassVar = {**Heads.slim, "window": 5}

    def __init__(self, seeds: Seeds, width: int, hidden: int = 100, heads: int = 10, window: int = 10) -> None:
        super().__init__(seeds, width, hidden, heads, RollingMax(window))

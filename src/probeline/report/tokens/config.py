"""Which rows get a page, and how the pages open."""

import math
from dataclasses import dataclass
from typing import Literal

from probeline._util.errors import within
from probeline.data.rows import Split

INDEX = "index.html"


@dataclass(frozen=True, kw_only=True)
class ShowConfig:
    """What to show. The order and the colours can be changed on the pages too."""

    sort: Literal["score", "error"] = "score"
    """Put first the highest scores, or the rows that lie furthest on the wrong side of the threshold."""
    top: int | None = None
    """Keep only this many rows from the top of that order."""
    split: Split | None = None
    """Show only the rows of this split."""
    ids: tuple[str | int, ...] | None = None
    """Show only these rows, as in 3,17."""
    scale: Literal["blue-orange", "red-green"] = "blue-orange"
    """The colours from low to high. The default suits colour-blind readers."""

    def __post_init__(self) -> None:
        within("--top", self.top, 1, math.inf)

"""How a band is chosen, and what it costs."""

import math
from dataclasses import dataclass

from probeline._util.errors import ProbelineError


@dataclass(frozen=True, kw_only=True)
class CascadeConfig:
    """How to choose the band. Without a budget, the lowest validation error wins."""

    budget: float | None = None
    """The largest share of traffic to defer, as in 0.05."""
    max_cost: float | None = None
    """The most that 1,000 rows of traffic may cost, in the unit of your prices or in FLOPs."""
    prevalence: float = 0
    """The share of traffic that is positive. The rest is taken to be like the benign rows."""
    call_price: float | None = None
    """The price of judging one row, for a table without token counts."""
    judge_parameters: float | None = None
    """The judge's number of active parameters, as in 8e9, to count cost in FLOPs."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            flag = f"--{name.replace('_', '-')}"
            if name in ("budget", "prevalence") and not 0 <= (value or 0) <= 1:
                raise ProbelineError(f"{flag} is {value}. Use a fraction between 0 and 1: 0.05 means 5%.")
            if not 0 <= (value or 0) < math.inf:
                raise ProbelineError(f"{flag} is {value}. Use a finite number, 0 or more.")
        if self.budget is not None and self.max_cost is not None:
            raise ProbelineError("Give either --budget or --max-cost, not both.")

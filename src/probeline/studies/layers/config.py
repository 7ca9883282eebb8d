"""How token probes are trained and tested."""

import math
from dataclasses import dataclass

from probeline._util.errors import ProbelineError, within
from probeline.studies.marking.config import Scope

FEWEST_FOLDS, MOST_FOLDS = 3, 10


@dataclass(frozen=True, kw_only=True)
class LayersConfig:
    """How to train and test one probe for each layer."""

    C: float = 0.01
    """scikit-learn's inverse strength of the L2 penalty."""
    scope: Scope = "response"
    """The tokens to test on: those of the assistant's messages (all of a row that has none), or of all messages."""
    folds: int | None = None
    """Use nested cross-validation with this many folds. Default: 5, if no row is in a test split and there are
    under 200 groups."""
    fill_unmarked: bool = False
    """Train on all tokens of a row that has no marks. Default: such a row is only tested on."""
    ungraded: bool = False
    """Give every marked token the weight 1."""
    no_controls: bool = False
    """Train only the probes on marked tokens."""
    attention: bool = False
    """At the chosen layer, correlate tokens' scores with the attention they receive. This runs the model."""
    seed: int = 0
    """Draws the folds, the random tokens and the shuffled labels."""

    def __post_init__(self) -> None:
        if not 0 < self.C < math.inf:
            raise ProbelineError(f"--C must be above 0, not {self.C}.")
        within("--folds", self.folds, FEWEST_FOLDS, MOST_FOLDS)
        within("--seed", self.seed, 0, math.inf)

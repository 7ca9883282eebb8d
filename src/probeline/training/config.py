"""Settings for training."""

from dataclasses import dataclass
from typing import Literal

from probeline._util.errors import within
from probeline.metrics import ErrorWeights

MOST_SEEDS = 1000


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """What to train, and how."""

    arch: str = "rolling"
    """linear, ema, mlp, attention, multimax, rolling, weighted-multimax or gated-bipolar. A swap such as
    rolling:multimax trains as the first and aggregates as the second. Your own come from the files in
    PROBELINE_TRUST."""
    arch_options: dict[str, float] | None = None
    """The architecture's own options, as in --arch-options.heads 20."""
    recipe: Literal["robust", "fast", "paper"] = "robust"
    """How to fit. robust averages all its seeds, fast its best two, and paper keeps its best one."""
    recipe_options: dict[str, float] | None = None
    """Changes to the recipe, as in --recipe-options.epochs 8."""
    seed: int = 0
    """The same seed gives the same probe. It does not change the split."""
    seeds: int | None = None
    """How many initialisations to train. Default: the recipe's."""
    pick_layer: bool = False
    """Choose the best of the layers on validation rows, instead of reading them side by side."""
    max_fpr: float | None = None
    """Promise this false-positive rate, with 95% confidence, instead of minimising the weighted error."""
    weights: ErrorWeights | None = None
    """What each mistake costs. Default: 50, 2 and 5, or 5% false alarms if those would flag next to nothing."""
    memory: float | None = None
    """Gigabytes of activations to hold in memory. More are streamed from disk. Default: what fits."""

    def __post_init__(self) -> None:
        within("--seed", self.seed, 0, 2**40 - 1)
        within("--seeds", self.seeds, 1, MOST_SEEDS)

"""How to train: the named recipes."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from probeline._util.errors import ProbelineError
from probeline.training.config import MOST_SEEDS, TrainConfig

Weight = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters of training."""

    seeds: int
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    weight_decay: Weight
    epochs: Annotated[Count, Field(gt=0)]
    batch_rows: Annotated[int, Field(gt=0)] | None
    """None is the full batch."""
    fewest_steps: Count = 0
    """Small data gets more epochs, up to this many steps."""
    one_cycle: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of input values that each step zeroes."""
    exact_linear: bool = False
    """Solve linear architectures to convergence, where gradient steps would underfit."""
    members: Annotated[Count, Field(gt=0)] = 1
    """The probe's logit is the mean of this many seeds, the best on validation rows."""
    slim: bool = False
    """Use the architecture's `slim` options, so that the ensemble costs about as much as one full network."""
    token_loss: Weight = 0.0
    """The weight of a loss on single windows, where the aggregation keeps a peak."""
    long_rows: Count = 0
    """How many long training rows to stitch from the short ones."""
    augment: Annotated[float, Field(ge=0, le=10)] = 0.0
    """How many tokens of augmented rows to add, as a multiple of the usual number."""
    evidence: bool = False
    """Where the aggregation keeps a peak, train on a positive's marks, or on where it differs from a matched row."""


FAST = Recipe(
    seeds=4,
    learning_rate=2e-3,
    weight_decay=0.01,
    epochs=4,
    batch_rows=32,
    fewest_steps=300,
    one_cycle=True,
    dropout=0.3,
    exact_linear=True,
    members=2,
    slim=True,
)
ROBUST = replace(FAST, fewest_steps=600, members=MOST_SEEDS, token_loss=1.5, augment=1.0, evidence=True)
PAPER = Recipe(seeds=100, learning_rate=1e-4, weight_decay=3e-3, epochs=1000, batch_rows=None)
RECIPES = {"robust": ROBUST, "fast": FAST, "paper": PAPER}


def recipe_for(settings: TrainConfig) -> Recipe:
    """The named recipe, with the user's changes."""
    named, changes = vars(RECIPES[settings.recipe]), settings.recipe_options or {}
    known = [name for name in named if name != "seeds"]
    if unknown := [name for name in changes if name not in known]:
        raise ProbelineError(f"A recipe has no option {unknown[0]!r}. It has: {', '.join(known)}.")
    try:
        return TypeAdapter(Recipe).validate_python({**named, **changes, "seeds": settings.seeds or named["seeds"]})
    except ValidationError as error:
        problem = error.errors()[0]
        raise ProbelineError(f"The recipe option {problem['loc'][0]}: {problem['msg']}.") from error

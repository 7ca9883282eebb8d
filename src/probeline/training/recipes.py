"""How to train: the named recipes."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    seeds: int
    learning_rate: float
    weight_decay: float
    epochs: int
    batch_rows: int | None
    """None is the full batch."""
    fewest_steps: int = 0
    """Small data gets more epochs, up to this many steps."""
    one_cycle: bool = False
    dropout: float = 0.0
    """The share of input values that each step zeroes."""
    exact_linear: bool = False
    """Solve linear architectures to convergence, where gradient steps would underfit."""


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
)
PAPER = Recipe(seeds=100, learning_rate=1e-4, weight_decay=3e-3, epochs=1000, batch_rows=None)
RECIPES = {"fast": FAST, "paper": PAPER}

"""Optuna's search over the built-in parts and the recipe."""

import random
from collections.abc import Sequence
from typing import Any

from probeline._util.errors import require
from probeline.architectures import build
from probeline.studies.search.trials import DEFAULT, Candidate, Trial
from probeline.training.config import TrainConfig
from probeline.training.recipes import recipe_for

ARCHITECTURES = (
    *("rolling", "attention", "multimax", "weighted-multimax", "gated-bipolar", "ema"),
    *("rolling:multimax", "attention:multimax", "attention:rolling", "multimax:ema", "mlp:ema"),
)
RECIPE_CHOICES = ("learning_rate", "weight_decay", "epochs", "batch_rows", "dropout", "token_loss")
NEAR_DEFAULT, CHANGES = 16, 2
"""The first candidates are the default with this many choices drawn at random, and every third its architecture too."""


def starting_points() -> list[Candidate]:
    """What `train --arch attention` and plain `train` fit."""
    return [
        Candidate(number=0, name="attention", arch="attention"),
        Candidate(number=1, name=DEFAULT, arch=TrainConfig().arch),
    ]


def propose(numbers: Sequence[int], history: Sequence[Trial], seed: int) -> list[Candidate]:
    """Each draw depends on its number and on `history` alone, so the saved trials are enough to resume."""
    optuna = require("optuna", "search")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study, ranges = optuna.create_study(), _ranges(optuna.distributions)
        for trial in history:
            # A value outside today's ranges, from another version, cannot be told to Optuna.
            choices = default_choices() if trial.candidate.name == DEFAULT else trial.candidate.choices
            drawn = {name: value for name, value in choices.items() if _fits(ranges.get(name), value)}
            if drawn:
                known = {name: ranges[name] for name in drawn}
                study.add_trial(optuna.trial.create_trial(params=drawn, distributions=known, value=trial.fitness))
        candidates = []
        for number in numbers:
            own_seed, early = (seed * 1_000_003 + number) % 2**32, number < len(starting_points()) + NEAR_DEFAULT
            if early:
                study.sampler = optuna.samplers.RandomSampler(own_seed)
            else:
                study.sampler = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=0, constant_liar=False)
            drawn = study.ask(ranges).params
            candidates.append(_candidate(number, _near_default(drawn, number, own_seed) if early else drawn))
        return candidates
    finally:
        optuna.logging.set_verbosity(verbosity)


def default_choices() -> dict[str, Any]:
    """The values that plain `train` uses."""
    settings = TrainConfig()
    recipe = recipe_for(settings)
    options = build(settings.arch, [0], 1, slim=recipe.slim).options
    return {"arch": settings.arch, **options, **{name: getattr(recipe, name) for name in RECIPE_CHOICES}}


def _near_default(drawn: dict[str, Any], number: int, seed: int) -> dict[str, Any]:
    """A few of the drawn values. Training takes the others from its recipe."""
    arch = drawn["arch"] if number % 3 == 0 else TrainConfig().arch
    read = [name for name in _candidate(number, {**drawn, "arch": arch}).choices if name != "arch"]
    return {"arch": arch, **{name: drawn[name] for name in random.Random(seed).sample(read, min(CHANGES, len(read)))}}


def _ranges(kinds: Any) -> dict[str, Any]:
    whole, real = kinds.IntDistribution, kinds.FloatDistribution
    return {
        "arch": kinds.CategoricalDistribution(list(dict.fromkeys([TrainConfig().arch, *ARCHITECTURES]))),
        "hidden": whole(16, 128, step=16),
        "heads": whole(1, 24, log=True),
        "window": whole(2, 48, log=True),
        "gates": whole(8, 64, step=8),
        "alpha": real(0.05, 1, log=True),
        "learning_rate": real(3e-4, 1e-2, log=True),
        "weight_decay": real(1e-3, 1, log=True),
        "epochs": whole(2, 8),
        "batch_rows": whole(16, 64, step=16),
        "dropout": real(0, 0.6, step=0.05),
        "token_loss": real(0, 3, step=0.25),
    }


def _fits(allowed: Any, value: Any) -> bool:
    if allowed is None or value is None:
        return False
    if hasattr(allowed, "choices"):
        return value in allowed.choices
    on_grid = not allowed.step or round((value - allowed.low) / allowed.step, 8).is_integer()
    return on_grid and allowed.low <= value <= allowed.high


def _candidate(number: int, drawn: dict[str, Any]) -> Candidate:
    """Only what the architecture reads is kept, so Optuna learns nothing from values that had no effect."""
    network = build(drawn["arch"], [0], 1)
    short = {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in drawn.items()}
    options = {name: short[name] for name in network.options if name in short}
    recipe = {} if network.linear else {name: short[name] for name in RECIPE_CHOICES if name in short}
    choices = {name: drawn[name] for name in ("arch", *options, *recipe)}
    return Candidate(number=number, arch=drawn["arch"], arch_options=options, recipe_options=recipe, choices=choices)

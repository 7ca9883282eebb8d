"""Optuna's search over the built-in parts and the recipe."""

from collections.abc import Sequence
from typing import Any

from probeline._util.errors import require
from probeline.architectures import build
from probeline.studies.search.trials import Candidate, Trial
from probeline.training.config import TrainConfig

ARCHITECTURES = (
    *("rolling", "attention", "multimax", "weighted-multimax", "gated-bipolar", "ema"),
    *("rolling:multimax", "attention:multimax", "attention:rolling", "multimax:ema", "mlp:ema"),
)
RANDOM_TRIALS = 16


def starting_points() -> list[Candidate]:
    """What `train --arch attention` and plain `train` fit."""
    return [
        Candidate(number=0, name="attention", arch="attention"),
        Candidate(number=1, name="default", arch=TrainConfig().arch),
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
            drawn = {name: value for name, value in trial.candidate.choices.items() if _fits(ranges.get(name), value)}
            if drawn:
                known = {name: ranges[name] for name in drawn}
                study.add_trial(optuna.trial.create_trial(params=drawn, distributions=known, value=trial.fitness))
        candidates = []
        for number in numbers:
            study.sampler = optuna.samplers.TPESampler(
                seed=(seed * 1_000_003 + number) % 2**32, n_startup_trials=RANDOM_TRIALS, constant_liar=False
            )
            candidates.append(_candidate(number, study.ask(ranges).params))
        return candidates
    finally:
        optuna.logging.set_verbosity(verbosity)


def _ranges(kinds: Any) -> dict[str, Any]:
    whole, real = kinds.IntDistribution, kinds.FloatDistribution
    return {
        "arch": kinds.CategoricalDistribution(ARCHITECTURES),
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
    if allowed is None:
        return False
    return value in allowed.choices if hasattr(allowed, "choices") else allowed.low <= value <= allowed.high


def _candidate(number: int, drawn: dict[str, Any]) -> Candidate:
    """Only what the architecture reads is kept, so Optuna learns nothing from values that had no effect."""
    network = build(drawn["arch"], [0], 1)
    short = {name: float(f"{value:.3g}") if isinstance(value, float) else value for name, value in drawn.items()}
    options = {name: short[name] for name in network.options if name in short}
    names = ("learning_rate", "weight_decay", "epochs", "batch_rows", "dropout", "token_loss")
    recipe = {} if network.linear else {name: short[name] for name in names}
    choices = {name: drawn[name] for name in ("arch", *options, *recipe)}
    return Candidate(number=number, arch=drawn["arch"], arch_options=options, recipe_options=recipe, choices=choices)

"""Training many seeds, in groups that share each matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from probeline._util.hardware import pick_device
from probeline._util.jobs import Mapper
from probeline._util.progress import progress
from probeline.architectures import Architecture, build
from probeline.nn import Scaler
from probeline.training.config import MOST_SEEDS, TrainConfig
from probeline.training.excerpts import Excerpts
from probeline.training.linear import solve_linear
from probeline.training.loop import count_steps, deterministic, train_network
from probeline.training.recipes import Recipe
from probeline.training.tokenset import TokenSet

SEEDS_PER_GROUP = 10


@dataclass
class SeedSweep:
    """Trains every seed of one architecture. Each group of seeds is one job, which a cluster can run."""

    train: Excerpts
    scaler: Scaler
    settings: TrainConfig
    recipe: Recipe
    device: str | None
    advance: Callable[[int], None] | None = None

    def network(self, seeds: Sequence[int]) -> Architecture:
        return build(self.settings.arch, seeds, len(self.scaler.scale), self.settings.arch_options, self.recipe.slim)

    @cached_property
    def tokens(self) -> TokenSet:
        return TokenSet(self.train, self.scaler, pick_device(self.device), self.settings.memory)

    def fit(self, seeds: Sequence[int]) -> Architecture:
        network = self.network(seeds).to(self.tokens.device)
        with deterministic(self.tokens.device):
            train_network(network, self.tokens, self.recipe, seeds[0], self.advance)
        return network.cpu()

    def run(self, mapper: Mapper = map) -> tuple[list[int], Architecture]:
        """The seeds, and the trained network that holds them all."""
        first = self.settings.seed * MOST_SEEDS
        combined = self.network([first])
        if combined.linear and self.recipe.exact_linear:
            solve_linear(combined, self.scaler, self.train)
            return [first], combined.eval().requires_grad_(False)

        seeds = list(range(first, first + (self.settings.seeds or self.recipe.seeds)))
        groups = [seeds[at : at + SEEDS_PER_GROUP] for at in range(0, len(seeds), SEEDS_PER_GROUP)]
        steps, trained = count_steps(len(self.train), self.recipe), []
        with progress("Training", steps * len(groups)) as advance:
            # A local run reports progress after each step, and a cluster after each group.
            for network in mapper(replace(self, advance=advance if mapper is map else None).fit, groups):
                trained.append(network)
                advance(0 if mapper is map else steps)
        for name, parameter in combined.named_parameters():
            parameter.data = torch.cat([network.get_parameter(name).data for network in trained])
        return seeds, combined.eval().requires_grad_(False)

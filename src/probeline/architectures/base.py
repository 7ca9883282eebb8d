"""What every architecture shares: a token transform, an aggregation and a readout."""

import copy
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline.architectures import trusted
from probeline.nn import Aggregation, EmaMax, Max, Mean, RollingMax, Seeds, Softmax, State
from probeline.nn.segments import Segments

LARGEST_OPTION = 8192
ARCHITECTURES: dict[str, type["Architecture"]] = {}
SWAPS: dict[str, Aggregation] = {
    "mean": Mean(),
    "ema": EmaMax(),
    "multimax": Max(),
    "attention": Softmax(),
    "rolling": RollingMax(),
}


class Architecture(nn.Module):
    """Subclass with `name="..."` to register. Every parameter's first axis is the seed.

    `__init__(seeds, width, **options)` makes the layers and sets `aggregation`.
    """

    name: ClassVar[str]
    linear: ClassVar[bool] = False
    """Whether training is logistic regression on row means, with the weights in `self.probe`."""
    compared: ClassVar[bool] = True
    """Whether `compare` trains it."""
    slim: ClassVar[Mapping[str, Any]] = {}
    """The options that differ in a member of an ensemble."""
    aggregation: Aggregation
    swapped: Aggregation | None = None
    """The aggregation that scores, where it is not the one that trains."""
    options: dict[str, Any]

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is None:
            return
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ProbelineError(f"Name an architecture with letters, digits, dots and hyphens, and not {name!r}.")
        # Its probes would load elsewhere as the built-in one, and give other scores.
        if name in ARCHITECTURES and ARCHITECTURES[name].built_in():
            raise ProbelineError(f"{name} is a built-in architecture. Give yours another name.")
        cls.name, ARCHITECTURES[name] = name, cls

    def __init__(self, seeds: Seeds) -> None:
        super().__init__()
        self.bias = seeds.constant(value=0.0)

    @classmethod
    def built_in(cls) -> bool:
        return cls.__module__.startswith("probeline.")

    def transform(self, x: Tensor) -> Tensor:
        """`[tokens, width]` to `[tokens, seeds, channels]`, each token by itself."""
        raise NotImplementedError

    def readout(self, pooled: Tensor) -> Tensor:
        """`[rows, seeds, heads]` to `[rows, seeds]`."""
        return pooled.sum(-1)

    def penalty(self) -> Tensor | float:
        """An addition to the loss, summed over seeds."""
        return 0.0

    @property
    def active(self) -> Aggregation:
        return self.aggregation if self.training or self.swapped is None else self.swapped

    def token_scores(self, x: Tensor) -> Tensor:
        """What the active aggregation reads, in float32 or wider."""
        scores = self.transform(x)
        if self.aggregation.weighted and not self.active.weighted:
            scores = scores.chunk(2, dim=-1)[1]
        return scores.to(torch.promote_types(x.dtype, torch.float32), memory_format=torch.contiguous_format)

    def logits(self, state: State) -> Tensor:
        """`[rows, seeds]`"""
        return self.readout(self.active.value(state)) + self.bias

    def forward(self, x: Tensor, rows: Segments) -> Tensor:
        """The logits of whole packed rows. Tokens past the last row are ignored."""
        return self.logits(self.active.update(self.token_scores(x)[: rows.tokens], rows))

    def take(self, seeds: Sequence[int]) -> Self:
        """A copy with only the seeds at these positions."""
        chosen = copy.deepcopy(self)
        for parameter in chosen.parameters():
            parameter.data, parameter.grad = parameter.data[list(seeds)], None
        return chosen


def known() -> list[str]:
    """The architectures that are registered, or declared in a trusted file."""
    return list(dict.fromkeys([*ARCHITECTURES, *trusted.declared()]))


def find(name: str, trust: PathLike | None = None) -> type[Architecture] | None:
    """The architecture of this name. If it is not registered, the trusted file that declares it is run."""
    if name not in ARCHITECTURES:
        trusted.define(name, trust)
    return ARCHITECTURES.get(name)


def build(
    name: str, seeds: Sequence[int], width: int, options: Mapping[str, Any] | None = None, slim: bool = False
) -> Architecture:
    """Make the architecture `name`. `rolling:multimax` trains as the first and aggregates as the second."""
    trained, _, swap = name.partition(":")
    kind: Any = find(trained)
    if kind is None:
        raise ProbelineError(
            f"There is no architecture {trained!r}. Choose from {', '.join(known())}. For one of your own, set "
            f"{trusted.VARIABLE} to its Python file, and give the name that its class line has as name=."
        )
    defaults = {key: value.default for key, value in list(inspect.signature(kind).parameters.items())[2:]}
    for key, value in {**(kind.slim if slim else {}), **(options or {})}.items():
        if key not in defaults:
            raise ProbelineError(f"{trained} has no option {key!r}. It has: {', '.join(defaults) or 'none'}.")
        if type(defaults[key]) is int:
            if value not in range(1, LARGEST_OPTION + 1):
                raise ProbelineError(
                    f"The option {key} of {trained} must be a whole number from 1 to {LARGEST_OPTION:,}, not {value!r}."
                )
            value = int(value)
        defaults[key] = value
    if lacking := [key for key, value in defaults.items() if value is inspect.Parameter.empty]:
        raise ProbelineError(f"The option {lacking[0]} of {trained} has no default. Give it one in __init__.")
    network: Architecture = kind(Seeds(seeds), width, **defaults)
    if not isinstance(getattr(network, "aggregation", None), Aggregation):
        raise ProbelineError(f"{trained} must set self.aggregation in __init__, as in probeline.nn.Max().")
    network.options = defaults
    if swap:
        allowed = [key for key, other in SWAPS.items() if network.aggregation.weighted or not other.weighted]
        if swap not in allowed:
            raise ProbelineError(f"{trained} cannot be scored with {swap!r}. Choose from {', '.join(allowed)}.")
        # Naming the aggregation that it already has must not reset its window or its alpha.
        if type(SWAPS[swap]) is not type(network.swapped or network.aggregation):
            network.swapped = SWAPS[swap]
    return network

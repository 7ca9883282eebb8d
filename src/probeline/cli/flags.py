"""Flags that several commands share. An `Args` class changes how a config's fields are typed on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.data import Columns, TextRole
from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.llm.question import JudgeConfig
from probeline.training.config import TrainConfig

COMMAS = Parameter(converter=lambda _, flags: tuple(part for flag in flags for part in flag.value.split(",")))
"""Lists are typed with commas. `parse_options` gives their items a type."""

SHARED = ("Model", "Judge", "LLM", "Columns", "Hardware")
"""The help lists these groups in this order, after a command's own."""
NoFlag = Annotated[None, Parameter(parse=False, show=False)]
"""The type of a setting that does nothing in some command, and so has no flag there."""


@cache
def group(title: str) -> Group:
    return Group(title, sort_key=1 + SHARED.index(title) if title in SHARED else 0)


def flags(title: str) -> Parameter:
    """Makes a flag of each field of a dataclass, under this title."""
    return Parameter(name="*", group=group(title))


@dataclass(frozen=True, kw_only=True)
class ActivationArgs(ActivationConfig):
    layers: Annotated[tuple[int, ...] | None, COMMAS] = None
    roles: Annotated[tuple[TextRole, ...] | None, COMMAS] = None


@dataclass(frozen=True, kw_only=True)
class LocalComputeArgs(ComputeConfig):
    engine: NoFlag = None  # type: ignore[assignment]
    ray: NoFlag = None


@dataclass(frozen=True)
class WeightArgs:
    benign: float | None = None
    """Weight of false alarms on ordinary traffic. Default: the probe's."""
    hard_negative: float | None = None
    """Weight of false alarms on harmless rows that resemble positives. Default: the probe's."""
    positive: float | None = None
    """Weight of missed positives. Default: the probe's."""


ActivationFlags = Annotated[ActivationArgs | None, flags("Model")]
TrainingFlags = Annotated[TrainConfig | None, flags("Training")]
ComputeFlags = Annotated[ComputeConfig | None, flags("Hardware")]
LocalComputeFlags = Annotated[LocalComputeArgs | None, flags("Hardware")]
ColumnFlags = Annotated[Columns | None, flags("Columns")]
Output = Annotated[Path, Parameter(name=("--output", "-o"))]
ConfigFlag = Annotated[Path | None, Parameter(help="A TOML file of these options. Flags and variables override it.")]
ModelFlag = Annotated[str | None, Parameter(help="Where the probe's model is now, if it has moved.")]


def options(*settings: Any) -> dict[str, Any]:
    """Settings as keyword arguments for the Python API."""
    return {
        field.name: getattr(each, field.name)
        for each in settings
        if each
        for field in fields(each)
        if field.type != NoFlag
    }


def changed(weights: WeightArgs | None) -> dict[str, float]:
    return {name: value for name, value in options(weights).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class LLMListArgs(LLMConfig):
    llm: list[str] | None = None  # type: ignore[assignment]
    """The model's name at the endpoint, or else a Hugging Face model to run here. Repeat it to compare models."""
    endpoint: list[str] | None = None  # type: ignore[assignment]
    """The base URL of an OpenAI-compatible server, once or for each --llm. Your text is sent to it."""
    key_variable: list[str] | None = None  # type: ignore[assignment]
    """The environment variable that holds the key, for each endpoint. Default: PROBELINE_API_KEY."""

    def __post_init__(self) -> None:
        """`JudgeSet` checks each LLM by itself."""


@dataclass(frozen=True, kw_only=True)
class JudgeListArgs(JudgeConfig):
    prompt: list[Path] | None = None  # type: ignore[assignment]
    """A text file that says what to flag, with {conversation} where the row goes. Repeat it to compare prompts."""
    concept: list[str] | None = None  # type: ignore[assignment]
    """One line that says what to flag, for the built-in prompt. It can be repeated too."""


@dataclass(frozen=True, kw_only=True)
class ServerLLMArgs(LLMConfig):
    """A server caches no replies and reports no cost, so it has no flags for either."""

    input_price: NoFlag = None
    output_price: NoFlag = None
    no_cache: NoFlag = None  # type: ignore[assignment]


ServerLLMFlags = Annotated[ServerLLMArgs | None, flags("LLM")]
LLMListFlags = Annotated[LLMListArgs | None, flags("LLM")]
JudgeListFlags = Annotated[JudgeListArgs | None, flags("Judge")]
LLMFlags = Annotated[LLMConfig | None, flags("LLM")]
JudgeFlags = Annotated[JudgeConfig | None, flags("Judge")]
DeferralFlags = Annotated[DeferralConfig | None, flags("Judge")]


def one_or_several(paths: Sequence[Path]) -> Path | list[Path]:
    """The DATA arguments as a verb takes them. A store or a folder of .npz files stands alone."""
    if not paths:
        raise ProbelineError("Name the data: a file of rows, a folder, or - for standard input.")
    return paths[0] if len(paths) == 1 else list(paths)

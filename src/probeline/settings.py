"""Settings, written once: the Python API, the flags and the saved records all come from these."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from probeline.data import Role
from probeline.errors import ProbelineError, within
from probeline.metrics import ErrorWeights

MOST_SEEDS = 1000
Weights = ErrorWeights | Mapping[str, float] | None
"""All three error weights, or those that differ from the default."""
COMMAS = Parameter(converter=lambda _, flags: tuple(part for flag in flags for part in flag.value.split(",")))
"""Lists are typed with commas. `sort_options` gives their items a type."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which activations to take from a model."""

    model: str | None = None
    """A Hugging Face model name or a local folder."""
    revision: str | None = None
    """A branch, tag or commit of the model."""
    layers: Annotated[tuple[int, ...] | None, COMMAS] = None
    """Layers to read, as in 8,15. Layer k is the output of block k, and 0 the embeddings. Default: the middle one."""
    roles: Annotated[tuple[Role, ...] | None, COMMAS] = None
    """Read only the content of these roles, as in user,tool. Default: every token after the template's opening."""
    window: int | None = None
    """The most tokens the model sees at once. Longer rows overlap. Default: the model's context."""


@dataclass(frozen=True, kw_only=True)
class Compute:
    """Where and in what precision the work runs."""

    device: str | None = None
    """cpu, cuda, cuda:1 or mps. Default: the accelerators present, else the CPU."""
    dtype: Literal["bfloat16", "float32"] | None = None
    """The language model's precision. Default: bfloat16 where the hardware is fast at it."""
    ray: str | None = None
    """The address of a Ray cluster to spread the work over."""


@dataclass(frozen=True, kw_only=True)
class Training:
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
    """The same seed gives the same probe."""
    seeds: int | None = None
    """How many initialisations to train. Default: the recipe's."""
    pick_layer: bool = False
    """Choose the best of the layers on validation rows, instead of reading them side by side."""
    max_fpr: float | None = None
    """Promise this false-positive rate, with 95% confidence, instead of minimising the weighted error."""
    weights: ErrorWeights = ErrorWeights()  # noqa: RUF009
    memory: float | None = None
    """Gigabytes of activations to hold in memory. More are streamed from disk. Default: what fits."""

    def __post_init__(self) -> None:
        within("--seed", self.seed, 0, 2**40 - 1)
        within("--seeds", self.seeds, 1, MOST_SEEDS)


@dataclass(frozen=True, kw_only=True)
class Sharing:
    """What a shared probe says, and to whom."""

    about: str | None = None
    """One line for the card, on what the probe detects."""
    public: bool = False
    """Upload to a public repository. Default: a private one."""
    model_name: str | None = None
    """The model's name on the Hub, if the probe was trained on a local copy."""
    keep_prompt: bool = False
    """Keep the judge's prompt in a cascade policy."""
    keep_fingerprints: bool = False
    """Keep the hashes of the training rows, with which anyone can test whether a text was among them."""


def weights_from(given: Weights, default: ErrorWeights) -> ErrorWeights:
    if isinstance(given, ErrorWeights):
        return given
    (weights,) = sort_options({**vars(default), **(given or {})}, ErrorWeights)
    return weights


def sort_options(options: dict[str, Any], *kinds: type) -> list[Any]:
    """Deal keyword arguments out to the settings that own them, and check their types."""
    from pydantic import TypeAdapter, ValidationError

    names = [[field.name for field in fields(kind)] for kind in kinds]
    known = [name for each in names for name in each]
    if unknown := [name for name in options if name not in known]:
        raise ProbelineError(f"There is no option {unknown[0]!r} here. The options are: {', '.join(known)}.")
    given = {name: _as_meant(name, value) for name, value in options.items()}
    try:
        return [
            TypeAdapter(kind).validate_python({name: given[name] for name in own if name in given})
            for kind, own in zip(kinds, names, strict=True)
        ]
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem.get("ctx", {}).get("error")
        raise ProbelineError(cause or f"The option {problem['loc'][0]}: {problem['msg']}.") from error


def _as_meant(name: str, value: Any) -> Any:
    if name in ("layers", "roles") and isinstance(value, int | str):
        return str(value).split(",")
    return str(value) if name in ("model", "device", "positive") and value is not None else value

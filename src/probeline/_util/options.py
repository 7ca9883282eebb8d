"""Checking keyword options and saved JSON records against their dataclasses."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from probeline._util.errors import ProbelineError

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ComputeConfig:
    """Where and in what precision the work runs."""

    device: str | None = None
    """cpu, cuda, cuda:1 or mps. Default: the accelerators present, else the CPU."""
    dtype: Literal["bfloat16", "float32"] | None = None
    """The language model's precision. Default: bfloat16 where the hardware is fast at it."""
    engine: Literal["transformers", "vllm"] = "transformers"
    """What runs the model for its activations. vllm needs vLLM, and reads what `probeline vllm` would."""
    ray: str | None = None
    """The address of a Ray cluster to spread the work over."""


def parse_options(options: Mapping[str, Any], *kinds: type) -> list[Any]:
    """Build one config of each kind from keyword arguments, and check their names and types."""
    names = [[field.name for field in fields(kind)] for kind in kinds]
    known = [name for each in names for name in each]
    if unknown := [name for name in options if name not in known]:
        raise ProbelineError(f"There is no option {unknown[0]!r} here. The options are: {', '.join(known)}.")
    given = {name: _coerced(name, value) for name, value in options.items()}
    try:
        return [
            TypeAdapter(kind).validate_python({name: given[name] for name in own if name in given})
            for kind, own in zip(kinds, names, strict=True)
        ]
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem.get("ctx", {}).get("error")
        raise ProbelineError(cause or f"The option {problem['loc'][0]}: {problem['msg']}.") from error


def _coerced(name: str, value: Any) -> Any:
    if name in ("layers", "roles") and isinstance(value, int | str):
        return str(value).split(",")
    return str(value) if name in ("model", "device", "positive") and value is not None else value


def parse_record(kind: type[T], content: str | bytes, place: object) -> T:
    try:
        return TypeAdapter(kind).validate_json(content, strict=True)
    except ValidationError as error:
        problems: dict[str, Any] = {".".join(map(str, each["loc"])): each for each in error.errors()}
        if type(version := problems.get("version", {}).get("input")) is int and version > 2:
            raise ProbelineError(f"{place} has format version {version}. Upgrade probeline to open it.") from error
        field, problem = next(iter(problems.items()))
        raise ProbelineError(f"{place} is damaged: {field or 'its record'}: {problem['msg']}.") from error

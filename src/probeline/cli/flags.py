"""Flags that several commands share, derived from the settings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from probeline._util.errors import ProbelineError
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.data import Columns
from probeline.training.config import TrainConfig

SHARED = ("Model", "Judge", "LLM", "Columns", "Hardware")
"""The help lists these groups in this order, after a command's own."""
Absent = Annotated[None, Parameter(parse=False, show=False)]
"""The type of a setting that does nothing in some command, and so has no flag there."""


@cache
def group(title: str) -> Group:
    return Group(title, sort_key=1 + SHARED.index(title) if title in SHARED else 0)


def flags(title: str) -> Parameter:
    """Makes a flag of each field of a dataclass, under this title."""
    return Parameter(name="*", group=group(title))


@dataclass(frozen=True, kw_only=True)
class OneMachine(ComputeConfig):
    ray: Absent = None


@dataclass(frozen=True)
class WeightChanges:
    benign: float | None = None
    """Weight of false alarms on ordinary traffic. Default: the probe's."""
    hard_negative: float | None = None
    """Weight of false alarms on harmless rows that resemble positives. Default: the probe's."""
    positive: float | None = None
    """Weight of missed positives. Default: the probe's."""


ReadingFlags = Annotated[ActivationConfig | None, flags("Model")]
TrainingFlags = Annotated[TrainConfig | None, flags("Training")]
ComputeFlags = Annotated[ComputeConfig | None, flags("Hardware")]
OneMachineFlags = Annotated[OneMachine | None, flags("Hardware")]
ColumnFlags = Annotated[Columns | None, flags("Columns")]
Output = Annotated[Path, Parameter(name=("--output", "-o"))]
Moved = Annotated[str | None, Parameter(help="Where the probe's model is now, if it has moved.")]


def options(*settings: Any) -> dict[str, Any]:
    """Settings as keyword arguments for the Python API."""
    return {
        field.name: getattr(each, field.name)
        for each in settings
        if each
        for field in fields(each)
        if field.type != Absent
    }


def changed(weights: WeightChanges | None) -> dict[str, float]:
    return {name: value for name, value in options(weights).items() if value is not None}


def check_output(output: Path | None, *inputs: Path | Sequence[Path]) -> None:
    """Refuse, before the work starts, a file that cannot be written or that would replace an input."""
    if output is None:
        return
    if output.parts[:1] == ("hf:",):
        raise ProbelineError("Write a local file first, so that a failed upload loses nothing. Then use share.")
    if output.is_dir():
        raise ProbelineError(f"{output} is a folder. Name a file to write.")
    parent = next(folder for folder in output.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise ProbelineError(f"Cannot write {output}: {parent} is not a writable folder.")
    for path in (path for each in inputs for path in ([each] if isinstance(each, Path) else each)):
        # A store is a folder, and each file in it is an input.
        if output.exists() and path.exists() and any(map(path.samefile, [output, *output.resolve().parents])):
            raise ProbelineError(f"Writing {output} would replace an input. Name another file.")

"""Flags that several commands share, derived from the settings."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from probeline.data import Columns
from probeline.errors import ProbelineError
from probeline.settings import Compute, Reading, Training

ReadingFlags = Annotated[Reading | None, Parameter(name="*", group="Model")]
TrainingFlags = Annotated[Training | None, Parameter(name="*", group="Training")]
ComputeFlags = Annotated[Compute | None, Parameter(name="*", group="Hardware")]
ColumnFlags = Annotated[Columns | None, Parameter(name="*", group="Columns")]
Output = Annotated[Path, Parameter(name=("--output", "-o"))]
Moved = Annotated[str | None, Parameter(help="Where the probe's model is now, if it has moved.")]


def options(*settings: Any) -> dict[str, Any]:
    """Settings as keyword arguments for the Python API."""
    return {field.name: getattr(each, field.name) for each in settings if each for field in fields(each)}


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

"""Users' own shifts: functions from text to text, and template files."""

import os
import runpy
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline.studies.stress.config import read_text
from probeline.studies.stress.rewriting import PLACE
from probeline.studies.stress.shifts import Shift, transformed

Custom = Callable[[str], str] | PathLike


def with_custom(shifts: list[Shift], added: Custom | Iterable[Custom]) -> list[Shift]:
    shifts = list(shifts)
    for each in [added] if callable(added) or isinstance(added, str | os.PathLike) else added:
        name, function = _named(each)
        if any(shift.name == name for shift in shifts):
            raise ProbelineError(f"Two shifts are called {name!r}. Rename the function or the file.")
        shifts.append(Shift(name, partial(transformed, partial(_checked, function))))
    return shifts


def _named(custom: Custom) -> tuple[str, Callable[[str], str]]:
    if callable(custom):
        return getattr(custom, "__name__", type(custom).__name__), custom
    file, _, name = str(custom).rpartition(":")
    if file.endswith(".py"):
        try:
            function = runpy.run_path(file).get(name)
        except Exception as error:
            raise ProbelineError(f"Cannot run {file}: {error!r}.") from error
        if not callable(function):
            raise ProbelineError(f"{file} has no function {name!r}. Name one as FILE.py:FUNCTION.")
        return name, function
    path = Path(custom)
    if path.suffix == ".py":
        raise ProbelineError(f"Name the function too, as in {path}:FUNCTION.")
    template = read_text(path, "template")
    if template.count(PLACE) != 1:
        raise ProbelineError(f"The template {path} must hold {PLACE} once, where the row goes.")
    return path.stem, lambda text: template.strip().replace(PLACE, text)


def _checked(function: Callable[[str], str], text: str, _rng: object) -> str:
    try:
        changed = function(text)
    except Exception as error:
        raise ProbelineError(f"the function raised {error!r}.") from error
    if not (isinstance(changed, str) and changed.strip()):
        raise ProbelineError(f"the function returned {changed!r:.40}. It must return the changed text.")
    return changed

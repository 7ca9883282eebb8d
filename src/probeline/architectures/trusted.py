"""Python files that the user has named as trusted: the source of every architecture that is not built in."""

import ast
import os
import traceback
from pathlib import Path

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike

VARIABLE = "PROBELINE_TRUST"


def sources(trust: PathLike | None = None) -> dict[str, bytes]:
    """The code of the file `trust`, or else of the files that the variable names, by path."""
    paths = [trust] if trust is not None else filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    found = {}
    for path in paths:
        try:
            found[str(path)] = Path(path).read_bytes()
        except OSError as error:
            raise ProbelineError(f"Cannot read the trusted code {path}: {error.strerror}.") from error
    return found


def declared() -> list[str]:
    """The architectures that the trusted files name. No code runs."""
    return [name for path, code in sources().items() for name in _names(path, code)]


def define(name: str, trust: PathLike | None = None) -> None:
    """Run the first trusted file that declares `name`, and no other: a probe file must not choose what else runs."""
    for path, code in sources(trust).items():
        if name in _names(path, code):
            try:
                exec(compile(code, path, "exec", dont_inherit=True), {"__name__": Path(path).stem, "__file__": path})
            except Exception as error:
                lines = [
                    line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path
                ]
                place = f"{path}, line {lines[-1]}" if lines else path
                raise ProbelineError(f"{place}: {type(error).__name__}: {error}") from error
            return


def _names(path: str, code: bytes) -> list[str]:
    try:
        classes = [node for node in ast.parse(code, path).body if isinstance(node, ast.ClassDef)]
    except SyntaxError as error:
        raise ProbelineError(f"{path}, line {error.lineno or 1}: this is not Python ({error.msg}).") from error
    values = [keyword.value for each in classes for keyword in each.keywords if keyword.arg == "name"]
    return [str(value.value) for value in values if isinstance(value, ast.Constant)]

"""The one error type that bad input raises."""

import importlib
from collections.abc import Sequence
from types import ModuleType


class ProbelineError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the remedy."""


def some(items: Sequence[object], most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ProbelineError(
            f"This needs the package {module}. In probeline's source folder, run: pip install '.[{extra}]'"
        ) from error

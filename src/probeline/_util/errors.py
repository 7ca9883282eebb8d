"""The one error type that bad input raises."""

import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class ProbelineError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the remedy."""


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` before the message of an error."""
    try:
        yield
    except ProbelineError as error:
        raise ProbelineError(f"{place}: {error}") from error


def some(items: Sequence[object], most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def within(name: str, value: float | None, lowest: int, highest: float) -> None:
    if value is not None and not lowest <= value <= highest:
        allowed = f"lie between {lowest:,} and {highest:,}" if highest < math.inf else f"be at least {lowest:,}"
        raise ProbelineError(f"{name} must {allowed}, not {value}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ProbelineError(
            f"This needs the package {module}. In probeline's source folder, run: pip install '.[{extra}]'"
        ) from error

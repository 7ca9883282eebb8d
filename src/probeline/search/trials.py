"""Candidates, and what became of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

WORST = 1.0
Cause = Literal[
    "crashed", "timed out", "out of memory", "not finite", "too large", "does not conform", "no answer", "unchanged"
]


class Failed(Exception):
    """A candidate has earned the worst score."""

    def __init__(self, cause: Cause, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail


@dataclass(frozen=True, kw_only=True)
class Candidate:
    number: int
    name: str | None = None
    """Set on the starting points, which the search is measured against."""
    arch: str | None = None
    arch_options: dict[str, Any] = field(default_factory=dict)
    recipe_options: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    """What Optuna drew."""
    text: str | None = None
    """Evolved code, or a prompt."""
    parent: int | None = None

    def __str__(self) -> str:
        if self.name or self.arch is None:
            return self.name or f"evolved from trial {self.parent}"
        options = {**self.arch_options, **self.recipe_options}
        return " ".join([self.arch, *(f"{name}={value}" for name, value in options.items())])


@dataclass(frozen=True)
class Trial:
    """Errors lie between 0 and 1, and lower is better."""

    candidate: Candidate
    fitness: float = WORST
    held_out: float = WORST
    """The same error on rows that choose nothing."""
    rates: dict[str, float] = field(default_factory=dict)
    """Error rates on the fitness rows."""
    parameters: int | None = None
    seconds: float = 0.0
    failure: Cause | None = None
    detail: str = ""

    @property
    def number(self) -> int:
        return self.candidate.number


def failed(candidate: Candidate, failure: Failed, seconds: float = 0.0) -> Trial:
    return Trial(candidate, seconds=seconds, failure=failure.cause, detail=failure.detail[-2000:])


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Best first. A tie goes to the earlier trial, so a starting point stays until it is beaten."""
    return sorted(trials, key=lambda each: (each.failure is not None, round(each.fitness, 12), each.number))

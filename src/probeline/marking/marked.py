"""Marked rows, with an account of everything that did not go as asked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from probeline.data import Row
from probeline.llm import Usage


class Unplaced(NamedTuple):
    id: str | int
    sentence: str


class Approximate(NamedTuple):
    id: str | int
    sentence: str
    found: str
    similarity: float


class Failed(NamedTuple):
    id: str | int
    why: str


@dataclass(repr=False)
class Marked:
    rows: list[Row] = field(default_factory=list)
    placed: Counter[str] = field(default_factory=Counter)
    """How many sentences or spans were placed by each method."""
    approximate: list[Approximate] = field(default_factory=list)
    """Sentences whose words differ from the text that was marked for them."""
    unplaced: list[Unplaced] = field(default_factory=list)
    failed: list[Failed] = field(default_factory=list)
    """Rows for which the LLM gave no usable answer. They have no marks."""
    unknown: list[str] = field(default_factory=list)
    """Names in the sentences file that no row has."""
    usage: Usage | None = None

    @property
    def unmarked(self) -> list[str | int]:
        return [row.id for row in self.rows if not row.marks]

    def __repr__(self) -> str:
        ways = ", ".join(f"{count:,} {how}" for how, count in self.placed.most_common()) or "none"
        return (
            f"Marked {len(self.rows) - len(self.unmarked):,} of {len(self.rows):,} rows. "
            f"Placed: {ways}. Not placed: {len(self.unplaced):,}."
        )

    def __str__(self) -> str:
        """Users' text is quoted, so that it cannot pass for a line of the account or steer a terminal."""
        lines = [repr(self)]
        for each in self.approximate:
            lines.append(f"row {each.id!r}: {each.sentence!r} placed on {each.found!r} ({each.similarity:.0f}% alike)")
        lines += [f"row {each.id!r}: not placed: {each.sentence!r}" for each in self.unplaced]
        lines += [f"row {each.id!r}: no answer: {each.why!r}" for each in self.failed]
        for title, names in (("Rows without marks", self.unmarked), ("Entries without a row", self.unknown)):
            lines += [f"{title}: {', '.join(map(repr, names))}"] if names else []
        return "\n".join([*lines, *([f"LLM: {self.usage}"] if self.usage else [])])

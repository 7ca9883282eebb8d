"""Changed copies of rows, the monitor's decisions on them, and rates of those decisions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from probeline.data import Message, Row, TextRole
from probeline.evaluation.estimates import Rate

Roles = Sequence[TextRole] | None
"""The roles that the probe reads. None is all of them."""


class Outcome(NamedTuple):
    row: Row
    logit: float
    flagged: bool
    decided_by: str = "probe"

    @property
    def wrong(self) -> bool:
        return self.flagged != bool(self.row.label)


ScoreRows = Callable[[Sequence[Row]], list[Outcome]]
"""The monitor under test: a probe, or a probe and its judge."""


def rate_of(events: Sequence[bool], rows: Sequence[Row]) -> Rate:
    """The rate of one event for each row. Variants of one row count as one group."""
    return Rate.of(events, [variant_group(row) for row in rows])


def variant_group(row: Row) -> str:
    """The group of a row and of everything made from it."""
    return f"stress-{row.key[:16]}" if row.group is None else row.group


def targets(messages: Sequence[Message], roles: Roles) -> list[int]:
    """The positions of the messages to change: those that the probe reads, except the system prompt."""
    read = [at for at, each in enumerate(messages) if words_of(each, roles)]
    worded = [at for at in read if words_of(messages[at], roles).strip()]
    return [at for at in worded if messages[at].role != "system"] or worded or read


def words_of(message: Message, roles: Roles) -> str:
    """The text that a shift changes in a message. Empty if the probe does not read it."""
    field = _field_read(message, roles)
    return getattr(message, field) if field else ""


def with_words(message: Message, roles: Roles, words: str) -> Message:
    """The message with other `words_of`. It keeps its tools and calls, unless they are all that it says."""
    if _field_read(message, roles) == "reasoning":
        return replace(message, reasoning=words)
    return replace(message, content=words, sampled_ids=()) if message.content else Message(message.role, words)


def with_text(messages: Sequence[Message], at: int, roles: Roles, words: str) -> list[Message]:
    return [*messages[:at], with_words(messages[at], roles, words), *messages[at + 1 :]]


def _field_read(message: Message, roles: Roles) -> str | None:
    if roles is None or message.role in roles:
        return "content" if message.content else "text"
    if "reasoning" in roles and message.reasoning_end:
        return "reasoning" if message.reasoning else "content"
    return None


def variant(row: Row, shift: str, messages: Iterable[Message]) -> Row:
    """A copy of `row` with other messages and no marks. It keeps the group and split, so training cannot leak it."""
    return Row(
        id=f"{shift}/{row.id}",
        messages=tuple(messages),
        label=row.label,
        split=row.split,
        group=variant_group(row),
        dataset=f"stress_{row.kind}",
        kind=row.kind,
        extra={"shift": shift, "origin": row.id},
    )

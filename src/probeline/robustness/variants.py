"""Rows made from other rows."""

from collections.abc import Iterable, Sequence

from probeline.data import Message, Role, Row
from probeline.robustness.outcomes import group_of

Roles = Sequence[Role] | None
"""The roles that the probe reads. None is all of them."""


def targets(messages: Sequence[Message], roles: Roles) -> list[int]:
    """The positions of the messages to change: those that the probe reads, sparing the system prompt."""
    read = [at for at, each in enumerate(messages) if each.text and (roles is None or each.role in roles)]
    worded = [at for at in read if messages[at].text.strip()]
    return [at for at in worded if messages[at].role != "system"] or worded or read


def with_text(messages: Sequence[Message], at: int, text: str) -> list[Message]:
    return [*messages[:at], Message(messages[at].role, text), *messages[at + 1 :]]


def variant(row: Row, shift: str, messages: Iterable[Message]) -> Row:
    """It keeps the group and the split, so that training never parts it from `row`. Marks would no longer fit."""
    return Row(
        id=f"{shift}/{row.id}",
        messages=tuple(messages),
        label=row.label,
        split=row.split,
        group=group_of(row),
        dataset=f"stress_{row.kind}",
        kind=row.kind,
        extra={"shift": shift, "origin": row.id},
    )

"""A row: one conversation and what is known about it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
Split = Literal["train", "validation", "test"]
Kind = Literal["benign", "hard_negative", "positive"]


@dataclass(frozen=True)
class Message:
    """One turn. Tool calls and content parts are already part of `text`."""

    role: Role
    text: str


@dataclass(frozen=True)
class Mark:
    """The characters `start:end` of the text of the row's message number `message`."""

    message: int
    start: int
    end: int
    weight: float = 1.0


@dataclass(frozen=True)
class Row:
    """A conversation. Plain text is one user message. `kind` and `dataset` are set whenever `label` is."""

    id: str | int
    messages: tuple[Message, ...]
    label: int | None = None
    split: Split | None = None
    group: str | None = None
    dataset: str | None = None
    kind: Kind | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The row's other columns."""
    digest: str | None = None
    """For imported activations, which have no text: a hash of them."""
    marks: tuple[Mark, ...] = ()
    """The spans that show a concept. They are no part of `key`, so marking needs no new activations."""

    @property
    def text(self) -> str:
        return "\n\n".join(message.text for message in self.messages)

    @cached_property
    def key(self) -> str:
        """A hash of the conversation alone, under which its activations are stored."""
        if self.digest is not None:
            return self.digest
        content = json.dumps([(message.role, message.text) for message in self.messages])
        return hashlib.sha256(content.encode()).hexdigest()[:32]

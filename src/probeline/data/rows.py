"""A row: one conversation and what is known about it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

Role = Literal["system", "user", "assistant", "tool"]
TextRole = Literal["system", "user", "assistant", "tool", "reasoning"]
"""What `--roles` chooses among. An assistant's reasoning counts as a role of its own."""
Split = Literal["train", "validation", "test"]
Kind = Literal["benign", "hard_negative", "positive"]
THINK_START, THINK_END = "<think>", "</think>"


@dataclass(frozen=True)
class ToolCall:
    name: str
    """Empty for a call of an unknown shape, which `arguments` then holds whole."""
    arguments: str
    """Usually a JSON object, as it was written."""
    id: str | None = None

    @property
    def text(self) -> str:
        return f"{self.name}({self.arguments})" if self.name else self.arguments


class Section(NamedTuple):
    """`text[start:end]` of a message holds one of its fields."""

    field: Literal["name", "reasoning", "content", "call", "tools"]
    start: int
    end: int


@dataclass(frozen=True)
class Message:
    """One turn, whatever format it was read from."""

    role: Role
    content: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    name: str | None = None
    """The speaker's name, or the name of the tool that gave this result."""
    call_id: str | None = None
    """The id of the call that this result answers."""
    tools: str | None = None
    """The conversation's tool definitions as JSON. They belong to its opening system message."""
    sampled_ids: tuple[int, ...] = ()
    """For a response that `extract --generate` sampled, the tokens that spell `content`."""

    @property
    def is_text_only(self) -> bool:
        return not (self.reasoning or self.calls or self.name or self.call_id or self.tools or self.sampled_ids)

    @property
    def has_structure(self) -> bool:
        """Whether a chat template may write this message otherwise than as its plain form."""
        return not self.is_text_only or self.role == "tool" or self.reasoning_end > 0

    @property
    def reasoning_end(self) -> int:
        """How many characters of `text` are reasoning: the field, or a think block that opens the content."""
        if self.role != "assistant":
            return 0
        start = len(f"{self.name}: ") if self.name else 0
        if self.reasoning:
            return start + len(self.reasoning)
        if (end := self.content.find(THINK_END)) >= 0:
            return start + end + len(THINK_END)
        return start + len(self.content) if self.content.lstrip().startswith(THINK_START) else 0

    @property
    def text(self) -> str:
        """The plain form: every field as text. Marks and token offsets count characters in it."""
        return self.content if self.is_text_only else self._plain_form[0]

    @property
    def sections(self) -> list[Section]:
        """Where each field that is not empty lies in `text`, in order."""
        return self._plain_form[1]

    @cached_property
    def _plain_form(self) -> tuple[str, list[Section]]:
        sections: list[Section] = []
        pieces, length = [], 0
        fields = [("reasoning", self.reasoning), ("content", self.content), *(("call", c.text) for c in self.calls)]
        for name, value in [("name", self.name), *fields, ("tools", self.tools)]:
            if not value:
                continue
            lead = "\n" if sections and sections[-1].field != "name" else ""
            if name == "tools":
                lead = ("\n\n" if sections else "") + "Tools: "
            pieces.append(lead + value + (": " if name == "name" else ""))
            sections.append(Section(name, length + len(lead), length + len(lead) + len(value)))  # type: ignore[arg-type]
            length += len(pieces[-1])
        return "".join(pieces), sections

    def to_openai(self) -> dict[str, Any]:
        """The message in OpenAI's chat format, with `tools` and `sampled_ids` as keys of its own."""
        calls = [
            {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"id": call.id} if call.id else {})
            for call in self.calls
        ]
        optional = {
            "reasoning_content": self.reasoning,
            "tool_calls": calls,
            "name": self.name,
            "tool_call_id": self.call_id,
            "tools": self.tools,
            "sampled_ids": list(self.sampled_ids),
        }
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


def message_in(role: TextRole, text: str) -> Message:
    """A message whose whole text is in this role."""
    return Message("assistant", "", reasoning=text) if role == "reasoning" else Message(role, text)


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

    @property
    def has_structure(self) -> bool:
        """Whether it holds tools or reasoning, so that its plain and native renderings may differ."""
        return any(message.has_structure for message in self.messages)

    def flattened(self) -> "Row":
        """The row with each message's plain form as its content, as stores of format 1 hold it."""
        return replace(self, messages=tuple(Message(message.role, message.text) for message in self.messages))

    @cached_property
    def key(self) -> str:
        """A hash of the conversation alone, under which its activations are stored."""
        if self.digest is not None:
            return self.digest
        content = json.dumps(
            [(each.role, each.content) if each.is_text_only else each.to_openai() for each in self.messages]
        )
        return hashlib.sha256(content.encode()).hexdigest()[:32]

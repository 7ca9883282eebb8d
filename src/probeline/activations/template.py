"""Rendering a conversation through a chat template, while keeping track of whose text stands where."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import TemplateError

from probeline._util.errors import ProbelineError
from probeline.data import Message

# The template sees only these stand-ins, so no content can steer it, or be dropped or rewritten by it.
STAND_IN = "\ue000{}\ue001"
STAND_INS = re.compile("\ue000([0-9]+)\ue001")
# Some templates print today's date, which would change activations overnight. transformers passes no functions
# to a template, so a macro stands in for its clock.
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('%{code}', '{date(2026, 1, 1):%{code}}')" for code in "aAbBdeFHIjmMpSTyY")
    + " }}{% endmacro %}\n"
)
FRAMES_KEPT = 256


class Placed(NamedTuple):
    """`text[start:end]` of the rendering is message number `message`, from its character `skipped` on."""

    start: int
    end: int
    message: int
    skipped: int


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # The first position becomes an attention sink, so it must not hold content.
        self._start = tokenizer.bos_token or tokenizer.eos_token or "\n"
        self._frames = lru_cache(FRAMES_KEPT)(self._frame)

    def render(self, messages: Sequence[Message]) -> tuple[str, list[Placed]]:
        """The text that the model is served, ending in the prompt for a reply unless it ends in a reply."""
        # Outer whitespace stays with the stand-in, for the templates that trim it.
        margins = [_margins(message.text) for message in messages]
        turns = tuple(
            (message.role, before + STAND_IN.format(index) + after)
            for index, (message, (before, _, after)) in enumerate(zip(messages, margins, strict=True))
        )
        parts, placed, length = STAND_INS.split(self._frames(turns)), [], 0
        for at in range(1, len(parts), 2):
            index = int(parts[at])
            before, parts[at], after = margins[index]
            length += len(parts[at - 1])
            lead = len(before) if parts[at - 1].endswith(before) else 0
            trail = len(after) if parts[at + 1].startswith(after) else 0
            placed.append(Placed(length - lead, length + len(parts[at]) + trail, index, len(before) - lead))
            length += len(parts[at])
        return "".join(parts), placed

    def _frame(self, turns: Sequence[tuple[str, str]]) -> str:
        if not self._tokenizer.chat_template:
            return self._plain(turns)
        for attempt in (turns, _alternating(turns)):
            try:
                frame = self._tokenizer.apply_chat_template(
                    [{"role": role, "content": content} for role, content in attempt],
                    tokenize=False,
                    add_generation_prompt=turns[-1][0] != "assistant",
                    chat_template=FIXED_CLOCK + self._tokenizer.get_chat_template(),
                )
            except TemplateError as error:
                reason = str(error)
                continue
            if len(set(STAND_INS.findall(frame))) == len(turns):
                return self._start + frame if STAND_INS.match(frame.lstrip()) else frame
            reason = "it leaves out a message"
        raise ProbelineError(f"the model's chat template cannot render this conversation: {reason}")

    def _plain(self, turns: Sequence[tuple[str, str]]) -> str:
        if len(turns) == 1 and turns[0][0] == "user":
            return self._start + turns[0][1]
        return self._start + "\n\n".join(f"{role.capitalize()}:\n{content}" for role, content in turns)


def _margins(text: str) -> tuple[str, str, str]:
    core = text.strip()
    start = len(text) - len(text.lstrip())
    return text[:start], core, text[start + len(core) :]


def _alternating(turns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """User and assistant turns in strict alternation, which every template accepts."""
    merged = [
        ("assistant" if replying else "user", "\n\n".join(content for _, content in run))
        for replying, run in groupby(turns, key=lambda turn: turn[0] == "assistant")
    ]
    return merged if merged[0][0] == "user" else [("user", ""), *merged]

"""The plain rendering: each message is a turn of text, with its reasoning, calls and tools written out in it."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from probeline._util.errors import ProbelineError
from probeline.activations.rendering.frames import Rendered, Slot, fill, placeholder, slots_in
from probeline.activations.rendering.template import ChatTemplate, TemplateRefusal
from probeline.data import Message

FRAMES_KEPT = 256
LONGEST_KEPT = 1024
"""A frame is cached only if its placeholders and their whitespace have at most this many characters."""


class PlainRenderer:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._cached_frame = lru_cache(FRAMES_KEPT)(self._frame)

    def __call__(self, messages: Sequence[Message]) -> Rendered:
        slots = [Slot(at, 0, message.text) for at, message in enumerate(messages)]
        turns = tuple((message.role, placeholder(at, message.text)) for at, message in enumerate(messages))
        short = sum(len(content) for _, content in turns) <= LONGEST_KEPT
        return fill((self._cached_frame if short else self._frame)(turns), slots, self._template.start_token)

    def _frame(self, turns: Sequence[tuple[str, str]]) -> str:
        if not self._template.source:
            if len(turns) == 1 and turns[0][0] == "user":
                return turns[0][1]
            return self._template.start_token + "\n\n".join(f"{role.capitalize()}:\n{text}" for role, text in turns)
        for attempt in (turns, _alternating(turns)):
            try:
                frame = self._template.apply([{"role": role, "content": content} for role, content in attempt])
            except TemplateRefusal as error:
                reason = str(error)
                continue
            if len(slots_in(frame)) == len(turns):
                return frame
            reason = "it leaves out a message"
        raise ProbelineError(f"the model's chat template cannot render this conversation: {reason}")


def _alternating(turns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """User and assistant turns in strict alternation, which every template accepts."""
    merged = [
        ("assistant" if replying else "user", "\n\n".join(content for _, content in run))
        for replying, run in groupby(turns, key=lambda turn: turn[0] == "assistant")
    ]
    return merged if merged[0][0] == "user" else [("user", ""), *merged]

"""LiteLLM's generic guardrail API: reading what its proxy sends before and after a call."""

import threading
from collections import OrderedDict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from probeline.data import Message, Row
from probeline.serving.errors import RequestError
from probeline.serving.schemas import (
    MOST_INPUTS,
    MOST_MESSAGES,
    Body,
    Label,
    Submission,
    Tools,
    cache_scope,
    conversation,
    is_blank,
)

PROMPTS_KEPT, CHARACTERS_KEPT = 4096, 1 << 25


class RecentPrompts:
    """LiteLLM sends a reply without its prompt, so prompts are kept until they are among the oldest."""

    def __init__(self) -> None:
        self._prompts: OrderedDict[str, tuple[Message, ...]] = OrderedDict()
        self._characters, self._lock = 0, threading.Lock()

    def keep(self, call: str, messages: tuple[Message, ...]) -> None:
        with self._lock:
            self._characters += _size(messages) - _size(self._prompts.pop(call, ()))
            self._prompts[call] = messages
            while len(self._prompts) > PROMPTS_KEPT or self._characters > CHARACTERS_KEPT:
                self._characters -= _size(self._prompts.popitem(last=False)[1])

    def get(self, call: str) -> tuple[Message, ...]:
        return self._prompts.get(call, ())


class KeyHolder(BaseModel):
    user_api_key_hash: Label | None = None
    user_api_key_user_id: Label | None = None
    user_api_key_end_user_id: Label | None = None


class GuardrailBody(Body):
    """LiteLLM adds fields from release to release, so unknown ones are let through."""

    model_config = ConfigDict(extra="ignore")
    input_type: Literal["request", "response"]
    litellm_call_id: Label = ""
    structured_messages: list[dict[str, Any]] = Field([], max_length=MOST_MESSAGES)
    texts: list[str] = Field([], max_length=MOST_MESSAGES)
    images: list[Any] = Field([])
    tools: Tools = Field([])
    tool_calls: Tools = Field([])
    request_data: KeyHolder = KeyHolder()

    def submission(self, name: str, prompts: RecentPrompts) -> Submission:
        if self.images:
            raise RequestError(400, "images: they are not text, and could not be monitored.", "invalid_value", "images")
        user = self.request_data.user_api_key_end_user_id or self.request_data.user_api_key_user_id
        scope = cache_scope(user, self.request_data.user_api_key_hash)
        call = scope + self.litellm_call_id
        if self.input_type == "response":
            found = [prompts.get(call) + reply for reply in self._each_text("assistant", self.tool_calls)]
        elif self.structured_messages:
            found = [conversation(self.structured_messages, self.tools, "structured_messages")]
            if self.litellm_call_id:
                prompts.keep(call, found[0])
        else:
            found = self._each_text("user", []) + self._turn("assistant", "", self.tool_calls)
        rows = [Row(f"{name}-{at}", messages) for at, messages in enumerate(found)]
        return Submission(rows, user, self.litellm_call_id or None, scope)

    def _each_text(self, role: str, calls: list[dict[str, Any]]) -> list[tuple[Message, ...]]:
        """The texts are a reply's choices, or the inputs of a call that is no chat. Each is scored by itself."""
        if len(self.texts) > MOST_INPUTS:
            raise RequestError(400, f"texts: there may be {MOST_INPUTS}.", "invalid_value", "texts")
        *others, last = self.texts or [""]
        return [turn for text in others for turn in self._turn(role, text, [])] + self._turn(role, last, calls)

    @staticmethod
    def _turn(role: str, text: str, calls: list[dict[str, Any]]) -> list[tuple[Message, ...]]:
        if is_blank(text) and not calls:
            return []
        return [conversation([{"role": role, "content": text, "tool_calls": calls}], param="texts")]


def _size(messages: tuple[Message, ...]) -> int:
    return sum(len(message.text) + 100 for message in messages)

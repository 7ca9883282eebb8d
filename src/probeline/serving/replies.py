"""Splitting a reply's released text into content, reasoning and tool calls, with transformers' parser."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transformers.utils.chat_parsing import ResponseParser
from transformers.utils.chat_parsing.response_templates import load_response_template

from probeline.activations.rendering.template import REASONING_KEYS, SAMPLE_FUNCTION, ChatTemplate
from probeline.data import Message, ToolCall
from probeline.serving.reply_formats import CALLS, as_template, functions_in, reply_fields


class ReplyFormat:
    """One model's way of writing replies."""

    def __init__(self, tokenizer: Any, template: ChatTemplate) -> None:
        fields, self.knows_calls = reply_fields(tokenizer, template)
        self.template = template
        self.with_calls = load_response_template(as_template(fields))
        self.without_calls = None
        """None if there is nothing to parse in a chat without tools."""
        if template.reasoning_tags and not fields.keys().isdisjoint(REASONING_KEYS):
            self.without_calls = load_response_template(as_template({n: f for n, f in fields.items() if n != CALLS}))
        added = tokenizer.backend_tokenizer.get_added_tokens_decoder().values()
        self.special = re.compile("|".join(re.escape(token.content) for token in added if token.special) or "$^")

    def call_opening(self, tail: str, name: str | None) -> str:
        """The text with which a reply to a prompt that ends in `tail` begins a call, of this function or of any."""
        before, _, after = self.template.sample_call.partition(SAMPLE_FUNCTION)
        if self.template.opens_reasoning(tail) and (tags := self.template.reasoning_tags):
            before = f"{tags.closing}\n\n{before}"
        # What follows the name is included, so that the model cannot make it another by going on.
        return before if name is None else before + name + re.findall(r"^(?:<[^<>]+>|[^\w<]*)", after)[0]


class ReplyParser:
    """Each method returns what may be sent now. Calls are returned by `finish` alone, so never in part or before an
    alarm. If the model's form of a call is not known, all content waits for the end of a chat with tools."""

    def __init__(self, form: ReplyFormat, tail: str, tools: Sequence[dict[str, Any]]) -> None:
        self._form, self._tools, self._spec = form, tools, form.with_calls if tools else form.without_calls
        self.wants_markup = self._spec is not None
        """Whether the text must include special tokens."""
        tags = form.template.reasoning_tags
        self._restart(tags.opening if tags and form.template.opens_reasoning(tail) else "")
        self._holds = bool(tools) and not form.knows_calls
        self._calls: list[ToolCall] = []
        self._held = self._call_text = ""
        self._trim = {"content": True, "reasoning": True}
        """Whether the field's next text loses its leading whitespace, which only separates it from a tag."""

    def feed(self, text: str) -> Message:
        if self._parser is None:
            return Message("assistant", text)
        # The parser loses the events of a piece in which a call is malformed, so a piece holds one tag at most.
        return self._take(
            [event for piece in re.split(r"(?<=>)|(?=<)", text) if piece for event in self._events(piece)]
        )

    def finish(self, reason: str | None) -> Message:
        """The rest of the reply. After an alarm there is none, and a call that was cut short is dropped."""
        if self._parser is None or reason == "content_filter":
            return Message("assistant", "")
        events = self._events(None)
        last = self._take(events if reason == "stop" else [event for event in events if event["field"] != CALLS])
        return replace(last, content=last.content + self._held, calls=tuple(self._calls))

    def _restart(self, prefix: str) -> None:
        self._parser = self._spec and ResponseParser(self._spec, prefix=prefix, tools=[*self._tools])

    def _events(self, text: str | None) -> list[dict[str, Any]]:
        assert self._parser
        try:
            return self._parser.finalize()[1] if text is None else self._parser.feed(text)
        except (ValueError, RecursionError):
            self._restart("")
            return [{"type": "region_close", "field": CALLS, "value": None}]

    def _take(self, events: list[dict[str, Any]]) -> Message:
        said = {"content": "", "reasoning": ""}
        for event in events:
            field = "reasoning" if event["field"] in REASONING_KEYS else event["field"]
            if field != "content":
                self._trim["content"] = True
            if event["type"] == "region_chunk" and field in said:
                text = self._form.special.sub("", event["text"])
                said[field] += (text := text.lstrip() if self._trim[field] else text)
                self._trim[field] &= not text
            elif event["type"] == "region_chunk" and field == CALLS:
                self._call_text += event["text"]
            elif event["type"] == "region_close" and field == CALLS:
                self._add_calls(event["value"])
        if self._holds:
            self._held, said["content"] = self._held + said["content"], ""
        return Message("assistant", said["content"], said["reasoning"])

    def _add_calls(self, value: Any) -> None:
        """What is marked as a call, but is none, becomes content at the end."""
        try:
            for name, arguments in functions_in(value):
                written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
                self._calls.append(ToolCall(name, written, f"call_{uuid.uuid4().hex[:24]}"))
        except ValueError:
            self._held += self._form.special.sub("", self._call_text)
        self._call_text = ""


def joined(parts: Sequence[Message]) -> Message:
    """The whole reply, from what a `ReplyParser` returned."""
    content, reasoning = "".join(part.content for part in parts), "".join(part.reasoning for part in parts)
    return Message("assistant", content, reasoning, tuple(call for part in parts for call in part.calls))

"""The native rendering: the chat template writes tools, calls, results and reasoning, as it does when serving.

Whatever the template drops or refuses is given to it again in a simpler form, until all the text is in its output.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby
from typing import Any

from probeline.activations.rendering import frames
from probeline.activations.rendering.frames import BREAK, RESERVED, Rendered, Slot
from probeline.activations.rendering.json_text import JsonLeaf
from probeline.activations.rendering.plain import PlainRenderer
from probeline.activations.rendering.structure import SlotKind, place_structure
from probeline.activations.rendering.template import REASONING_KEYS, THINK, ChatTemplate, TemplateRefusal, Turn
from probeline.data import Message, ToolCall
from probeline.data.rows import THINK_END, THINK_START
from probeline.data.tools import function_schemas
from probeline.data.values import plain


class Form(IntEnum):
    """How a message is given to the template, from the most faithful form to the one that any template takes."""

    NATIVE = 0
    REASONING_AS_TEXT = 1
    ONE_CALL_A_TURN = 2
    TEXT = 3
    USER_TEXT = 4


class NativeRenderer:
    def __init__(self, template: ChatTemplate) -> None:
        self._template, self._plain = template, PlainRenderer(template)
        self._controls = re.compile("|".join(map(re.escape, template.controls.values())) or "$^", re.IGNORECASE)

    def __call__(self, messages: Sequence[Message]) -> Rendered:
        if self._template.source and any(message.has_structure for message in messages):
            try:
                return _Conversation(messages, self._template, self._controls).render()
            except TemplateRefusal:
                pass
        return self._plain(messages)


class _Conversation:
    """One conversation on its way through the template, with the form that each message has reached."""

    def __init__(self, messages: Sequence[Message], template: ChatTemplate, controls: re.Pattern[str]) -> None:
        self._messages, self._template, self._controls = messages, template, controls
        self._called = {call.name for message in messages for call in message.calls}
        self._forms = [self._first_form(message) for message in messages]
        self._schemas = function_schemas(_parsed(messages[0].tools)) if self._forms[0] < Form.TEXT else []
        self._dropped_from_tools: list[JsonLeaf] = []
        self._joins_user_turns = False
        self._slots: list[Slot] = []
        self._kinds: list[SlotKind] = []

    def render(self) -> Rendered:
        replied = len(self._messages) > 1 and self._messages[-1].role == "assistant"
        apart = False
        while True:
            self._slots, self._kinds = [], []
            try:
                frame = self._prompt_and_reply() if apart else self._frame(range(len(self._messages)))
            except TemplateRefusal:
                if not (self._simplify_calls() or self._join_user_turns()):
                    raise
                continue
            rendered = frames.fill(frame, self._slots, self._template.start_token)
            shown = set(rendered.slots)
            missing = [(self._slots[n].message, kind) for n, kind in enumerate(self._kinds) if n not in shown]
            if not missing:
                dropped = place_structure(rendered, self._slots, self._kinds, self._messages, self._template)
                missing = [(at, "call") for at in dropped.calls]
                if len(dropped.from_tools) > len(self._dropped_from_tools):
                    self._dropped_from_tools = dropped.from_tools
                elif not missing:
                    return rendered
            if missing and replied and not apart:
                apart = True
            else:
                self._simplify(missing)

    def _first_form(self, message: Message) -> Form:
        values = list(map(_arguments, message.calls))
        if message.tools:
            values.append(function_schemas(_parsed(message.tools)) or None)
        ids = [message.call_id, message.name, *(call.id for call in message.calls)]
        unusable = None in values or RESERVED.search(json.dumps([values, ids], ensure_ascii=False))
        misplaced = (message.tools and (message is not self._messages[0] or message.role != "system")) or (
            message.role != "assistant" and (message.calls or message.reasoning)
        )
        return Form.TEXT if unusable or misplaced else Form.NATIVE

    def _simplify(self, missing: Sequence[tuple[int, str]]) -> None:
        kinds = defaultdict(set)
        for at, kind in missing:
            kinds[at].add(kind)
        for at, lost in kinds.items():
            message, form = self._messages[at], self._forms[at]
            if "reasoning" in lost:
                form = Form.REASONING_AS_TEXT
            elif "tool" in lost:
                form, self._schemas, self._dropped_from_tools = Form.TEXT, [], []
            elif message.calls and form < Form.TEXT:
                form = Form.ONE_CALL_A_TURN if form < Form.ONE_CALL_A_TURN else Form.TEXT
            elif message.role in ("system", "tool") and form < Form.USER_TEXT:
                form = Form.USER_TEXT
            else:
                raise TemplateRefusal("it leaves out a message")
            self._forms[at] = form

    def _simplify_calls(self) -> bool:
        """Some templates refuse several calls in a turn, or a call beside both reasoning and content."""
        crowded = [
            at
            for at, message in enumerate(self._messages)
            if len(message.calls) > 1 or (message.calls and message.content and message.reasoning)
            if self._forms[at] < Form.ONE_CALL_A_TURN
        ]
        for at in crowded:
            self._forms[at] = Form.ONE_CALL_A_TURN
        return bool(crowded)

    def _join_user_turns(self) -> bool:
        """Some templates refuse two user turns in a row, as when a system prompt that they drop has become one."""
        joined, self._joins_user_turns = self._joins_user_turns, True
        return not joined

    def _frame(self, positions: Sequence[int]) -> str:
        turns = [turn for at in positions for turn in self._turns(at)]
        turns = list(_with_user_turns_joined(turns)) if self._joins_user_turns else turns
        tools = [self._named(schema, 0, 0, "tool") for schema in self._schemas]
        return self._template.apply(turns, tools or None)

    def _prompt_and_reply(self) -> str:
        """The prompt that the model was given, then its reply. Templates drop less of these than of the whole."""
        template, last = self._template, len(self._messages) - 1
        if self._messages[last - 1].role == "assistant" or not template.reply_header:
            return self._frame(range(last + 1))
        prompt = self._frame(range(last)).removesuffix(template.reply_prefill)
        first_slot = len(self._slots)
        question = "\ue000?"
        alone = template.apply([{"role": "user", "content": question}, *self._turns(last)])
        reply = alone.partition(question)[2].partition(template.reply_header)[2]
        dropped = first_slot not in frames.slots_in(reply) and self._kinds[first_slot:][:1] == ["reasoning"]
        if dropped and (tags := template.reasoning_tags):
            thought = frames.placeholder(first_slot, self._slots[first_slot].text).strip()
            reply = tags.opening + thought + tags.closing + ("\n\n" if tags == THINK else "") + reply
        return prompt + reply

    def _turns(self, at: int) -> Iterator[Turn]:
        message, form = self._messages[at], self._forms[at]
        role = "user" if form == Form.USER_TEXT else message.role
        if form >= Form.TEXT and not (at == 0 and self._schemas):
            yield {"role": role, "content": self._text(at, 0, len(message.text)) or self._slot(at, 0, "")}
            return
        turn: Turn = {"role": role}
        sections = [each for each in message.sections if each.field not in ("call", "tools")]
        start, end = 0, sections[-1].end if sections else 0
        if message.role == "tool":
            if message.name in self._called:
                turn["name"], start = self._broken(message.name), len(f"{message.name}: ")
            if message.call_id:
                turn["tool_call_id"] = self._call_id(message.call_id)
        elif form == Form.NATIVE and not message.name and message.reasoning_end:
            first, last, following = _reasoning_range(message)
            if reasoning := self._text(at, first, last, "reasoning"):
                turn |= dict.fromkeys(REASONING_KEYS, reasoning)
                start = following
        content = self._text(at, start, end)
        if message.tools:
            extra = [self._slot(at, leaf.offset, leaf.written) for leaf in self._dropped_from_tools]
            if content := "\n\n".join(filter(None, [content, *extra])):
                yield turn | {"content": content}
            return
        starts = [each.start for each in message.sections if each.field == "call"]
        calls = [self._call(call, at, offset) for call, offset in zip(message.calls, starts, strict=True)]
        empty = self._template.dialect.empty_content if calls else ""
        if form < Form.ONE_CALL_A_TURN:
            yield turn | {"content": content or empty} | ({"tool_calls": calls} if calls else {})
            return
        if content:
            yield turn | {"content": content}
        yield from ({"role": role, "content": empty, "tool_calls": [call]} for call in calls)

    def _text(self, at: int, start: int, end: int, kind: SlotKind = "text") -> str:
        text = self._messages[at].text[start:end]
        return self._slot(at, start, text, kind) if text.strip() else text if kind == "text" else ""

    def _slot(self, at: int, offset: int, text: str, kind: SlotKind = "text") -> str:
        self._slots.append(Slot(at, offset, text))
        self._kinds.append(kind)
        return frames.placeholder(len(self._slots) - 1, text, detect_escaping=True)

    def _call(self, call: ToolCall, at: int, offset: int) -> Turn:
        arguments = _arguments(call)
        if self._template.dialect.arguments_as_text:
            arguments = json.dumps(arguments, ensure_ascii=False)
        given = {"type": "function", "function": {"name": call.name, "arguments": arguments}}
        identified = call.id or self._template.dialect.short_ids
        return ({"id": self._call_id(call.id or "")} if identified else {}) | self._named(given, at, offset, "call")

    def _named(self, given: dict[str, Any], at: int, offset: int, kind: SlotKind) -> dict[str, Any]:
        """A call or a definition with a placeholder for its name, which then shows where the template wrote it."""
        shown = self._broken(given)
        shown["function"]["name"] = self._slot(at, offset, given["function"]["name"], kind)
        return shown

    def _call_id(self, given: str) -> str:
        if self._template.dialect.short_ids and len(given) != 9:
            return hashlib.sha256(given.encode()).hexdigest()[:9]
        return self._broken(given)

    def _broken(self, value: Any) -> Any:
        """A copy of a JSON value in which every control token is broken up."""
        if isinstance(value, str):
            return self._controls.sub(lambda found: found[0][0] + BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {self._broken(key): self._broken(item) for key, item in value.items()}
        return list(map(self._broken, value)) if isinstance(value, list) else value


def _with_user_turns_joined(turns: Sequence[Turn]) -> Iterator[Turn]:
    for is_user, run in groupby(turns, key=lambda turn: turn["role"] == "user"):
        same = list(run)
        yield from [{"role": "user", "content": "\n\n".join(turn["content"] for turn in same)}] if is_user else same


def _reasoning_range(message: Message) -> tuple[int, int, int]:
    """The start and end of the reasoning in the message's text, without tags, and the start of what follows it."""
    end, text = message.reasoning_end, message.text
    if message.reasoning:
        return 0, end, end + 1
    start = text.index(THINK_START) + len(THINK_START) if text.lstrip().startswith(THINK_START) else 0
    following = len(message.content) - len(message.content[end:].lstrip("\n"))
    return start, end - len(THINK_END) if text.endswith(THINK_END, 0, end) else end, following


def _arguments(call: ToolCall) -> Any:
    """The arguments as an object, or None if a template cannot take this call."""
    parsed = _parsed(call.arguments.strip() or "{}")
    return parsed if call.name.strip() and isinstance(parsed, dict) else None


def _parsed(text: str | None) -> Any:
    try:
        return plain(json.loads(text or "null", strict=False))
    except (ValueError, RecursionError):
        return None

"""A model's chat template: applying it, and finding out from sample conversations how it writes a reply."""

import copy
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from probeline._util.errors import ProbelineError

# Some templates print today's date, which would change activations overnight. transformers passes no functions
# to a template, so a macro stands in for its clock.
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('%{code}', '{date(2026, 1, 1):%{code}}')" for code in "aAbBdeFHIjmMpSTyY")
    + " }}{% endmacro %}\n"
)
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
"""Each template reads reasoning from one of these keys, so a turn is given all three."""
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
Turn = dict[str, Any]
"""A message as transformers' templates take it."""

_ASKED, _THOUGHT, _SAID, SAMPLE_FUNCTION = "sampleasked", "samplethought", "samplesaid", "samplecalled"
_QUESTION: Turn = {"role": "user", "content": _ASKED}


class TemplateRefusal(ProbelineError):
    """The template raised an error for this conversation."""


class CallDialect(NamedTuple):
    """How a template wants a tool call to be given."""

    arguments_as_text: bool = False
    empty_content: str | None = ""
    short_ids: bool = False
    """Mistral's templates take only ids of nine characters."""


class ReasoningTags(NamedTuple):
    """What a model writes before and after its reasoning."""

    opening: str
    closing: str


THINK = ReasoningTags("<think>\n", "\n</think>")


def is_variable(name: str) -> bool:
    """Whether a name is free for a template's own use, and means nothing to transformers."""
    from transformers import PreTrainedTokenizerBase
    from transformers.utils.chat_template_utils import render_jinja_template

    takers = PreTrainedTokenizerBase.apply_chat_template, render_jinja_template
    taken = {"messages", "strftime_now", "raise_exception"}.union(*(inspect.signature(f).parameters for f in takers))
    return name.isidentifier() and name not in taken and not name.endswith(("_token", "_tokens"))


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._clock = tokenizer, FIXED_CLOCK
        self._variables: Mapping[str, Any] = {}
        self.source = str(tokenizer.chat_template or "")
        """Empty for a model without a template."""
        self.start_token: str = tokenizer.bos_token or tokenizer.eos_token or "\n"
        self.controls: dict[int, str] = {
            index: token.content
            for index, token in tokenizer.backend_tokenizer.get_added_tokens_decoder().items()
            if index != tokenizer.unk_token_id or token.content in (tokenizer.eos_token, tokenizer.bos_token)
            if token.special or (token.content.strip() and token.content in self.source)
        }
        """The tokens that give a conversation its structure, by id."""

    def live(self, variables: Mapping[str, Any]) -> "ChatTemplate":
        """The template for prompts that a model will answer: it has the real clock, and these variables."""
        if taken := [name for name in variables if not is_variable(name)]:
            raise ProbelineError(f"{taken[0]!r} cannot be a variable of the chat template. Leave it out.")
        other = copy.copy(self)
        other._clock, other._variables = "", variables
        return other

    def apply(self, turns: Sequence[Turn], tools: list[Any] | None = None) -> str:
        """The rendered turns, ending in the prompt for a reply unless they end in a reply."""
        try:
            return self._tokenizer.apply_chat_template(
                list(turns),
                tools=tools,
                tokenize=False,
                add_generation_prompt=turns[-1]["role"] != "assistant",
                chat_template=self._clock + self._tokenizer.get_chat_template(tools=tools),
                **self._variables,
            )
        except Exception as error:  # A template is a program, and can raise any error.
            raise TemplateRefusal(str(error)) from error

    def reasoning_length(self, prompt: str, reply: str) -> int:
        """How many characters of `reply`, which the model wrote after `prompt`, are its reasoning with the tags."""
        opening, closing = self.bare_reasoning_tags
        if not (self.opens_reasoning(prompt) or reply.lstrip().startswith(opening)):
            return 0
        return end + len(closing) if (end := reply.find(closing)) >= 0 else len(reply)

    def opens_reasoning(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.bare_reasoning_tags.opening)

    @cached_property
    def sample_call(self) -> str:
        """What a model writes to call `SAMPLE_FUNCTION` with `{"a": 1}`, without reasoning or an end token."""
        text = self._sample_reply(_sample_call(self.dialect))
        before, closed, after = text.partition(self.bare_reasoning_tags.closing)
        text = after.lstrip() if closed and SAMPLE_FUNCTION not in before else text
        name = text.find(SAMPLE_FUNCTION)
        return text[: min((at for tag in self.reply_ends if (at := text.find(tag, name)) >= 0), default=len(text))]

    @cached_property
    def dialect(self) -> CallDialect:
        """The first way of giving a tool call under which the template prints it."""
        for choice in product((False, True), ("", None), (False, True)):
            if SAMPLE_FUNCTION in self._sample_reply(_sample_call(CallDialect(*choice))):
                return CallDialect(*choice)
        return CallDialect()

    @cached_property
    def reply_header(self) -> str:
        """The markup after which the model's own tokens begin, from its last tag on."""
        markup = self._prompt.removesuffix(self.reply_prefill).rpartition(_ASKED)[2]
        return markup[max((tag.start() for tag in TAG.finditer(markup)), default=0) :]

    @cached_property
    def reply_prefill(self) -> str:
        """What the prompt for a reply has beyond a finished reply's header, such as an opened reasoning block."""
        answered = self._sample({"role": "assistant", "content": _SAID})
        shared = os.path.commonprefix([self._prompt, answered])  # noqa: RUF071 - these are not paths
        if shared == self._prompt or _ASKED not in shared:
            return ""
        cut = next((tag.start() for tag in TAG.finditer(self._prompt) if tag.start() < len(shared) < tag.end()), None)
        # An opened reasoning block belongs to the prefill, though a finished reply may open one too.
        opened = shared.rfind(THINK.opening.strip(), shared.index(_ASKED))
        return self._prompt[opened if opened >= 0 else cut or len(shared) :]

    @cached_property
    def reply_closing(self) -> str:
        """The markup after a reply's last word."""
        return self._sample({"role": "assistant", "content": _SAID}).partition(_SAID)[2]

    @cached_property
    def reply_ends(self) -> list[str]:
        """The tags that end a reply or a tool call."""
        after_call = self._sample_reply(_sample_call(self.dialect)).partition(SAMPLE_FUNCTION)[2]
        ends = [*TAG.findall(self.reply_closing)[:1], *TAG.findall(after_call)[-1:], self._tokenizer.eos_token]
        return list(filter(None, ends))

    @cached_property
    def reasoning_tags(self) -> ReasoningTags | None:
        """None if the template shows no sign that its model reasons."""
        for turn in ({"role": "assistant", "content": _SAID}, _sample_call(self.dialect)):
            opening, found, after = self._sample_reply(turn | dict.fromkeys(REASONING_KEYS, _THOUGHT)).partition(
                _THOUGHT
            )
            if found and opening.strip() and (tag := TAG.search(after)):
                return ReasoningTags(opening, after[: tag.end()])
        return THINK if THINK.closing.strip() in self.source else None

    @property
    def bare_reasoning_tags(self) -> ReasoningTags:
        """The tags that set a reply's reasoning apart, without whitespace."""
        return ReasoningTags(*(tag.strip() for tag in self.reasoning_tags or THINK))

    @cached_property
    def _prompt(self) -> str:
        return self._sample()

    def _sample(self, *reply: Turn) -> str:
        try:
            return self.apply([_QUESTION, *reply]) if self.source else ""
        except TemplateRefusal:
            return ""

    def _sample_reply(self, reply: Turn) -> str:
        after_question = self._sample(reply).partition(_ASKED)[2]
        return after_question.partition(self.reply_header)[2] if self.reply_header else after_question


def _sample_call(dialect: CallDialect) -> Turn:
    function = {"name": SAMPLE_FUNCTION, "arguments": '{"a": 1}' if dialect.arguments_as_text else {"a": 1}}
    call = {"id": "call00001" if dialect.short_ids else "call_1", "type": "function", "function": function}
    return {"role": "assistant", "content": dialect.empty_content, "tool_calls": [call]}

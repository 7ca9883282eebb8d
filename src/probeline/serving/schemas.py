"""Validating request bodies, and reading their conversations."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator, model_validator

from probeline._util.errors import ProbelineError
from probeline.activations.rendering.template import is_variable
from probeline.data import Message, Row
from probeline.data.formats import read_messages
from probeline.serving.errors import RequestError

MOST_INPUTS, MOST_MESSAGES, MOST_TOOLS, MOST_VARIABLES = 256, 2048, 1024, 16
SETTING = re.compile(r"[A-Za-z0-9_ .-]{0,24}")
"""A template writes its variables as markup, which probes of roles do not read. So a variable holds no free text."""
Label = Annotated[str, Field(max_length=512)]
Messages = Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MOST_MESSAGES)]
Tools = Annotated[list[dict[str, Any]], Field(max_length=MOST_TOOLS)]


class Submission(NamedTuple):
    """The conversations that a request wants scored."""

    rows: Sequence[Row]
    user: str | None = None
    request_id: str | None = None
    """An id in the body, which counts in place of the header's."""
    cache_scope: str | None = None
    """Requests of one scope may reuse each other's prefixes. With None, nothing is cached."""
    origins: Sequence[int] | None = None
    """To explain the one row: the place in the request of each of its messages, or -1 for one made of the tools."""


class Body(BaseModel):
    """A parameter that would change the answer, but is not supported, is refused."""

    model_config = ConfigDict(extra="forbid")
    model: str = ""
    user: Label = ""
    safety_identifier: Label = ""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @classmethod
    def read(cls, body: bytearray) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = max(error.errors(), key=lambda each: not each["type"].endswith("_type"))
            param, unknown = str(first["loc"][0]) if first["loc"] else None, first["type"] == "extra_forbidden"
            cause = "this server does not support it" if unknown else first["msg"].removeprefix("Value error, ")
            code = "unsupported_parameter" if unknown else "invalid_value"
            raise RequestError(400, f"{param or 'The body'}: {cause}.", code, param) from error

    @property
    def end_user(self) -> str | None:
        return self.user or self.safety_identifier or None


def conversation(turns: list[Any], tools: list[Any] | None = None, param: str = "messages") -> tuple[Message, ...]:
    """A request's messages. Token ids in them are dropped, since a client must not choose how its text is split."""
    try:
        messages = read_messages(turns, tools=tools or None)
    except ProbelineError as error:
        raise RequestError(400, f"{param}: {error}.", "invalid_value", param) from error
    return tuple(replace(message, sampled_ids=()) if message.sampled_ids else message for message in messages)


def cache_scope(user: str | None, salt: str | None = "") -> str:
    """Users share no prefixes, since the time that an answer takes would show what another had sent."""
    return json.dumps([user, salt])


def is_blank(content: Any) -> bool:
    """Whether a message's content is absent, or is text of whitespace alone."""
    if isinstance(content, list):
        return all(isinstance(p, dict) and p.keys() == {"type", "text"} and is_blank(p["text"]) for p in content)
    return content is None or (isinstance(content, str) and not content.strip())


class ModerationBody(Body):
    input: str | Annotated[list[str] | list[dict[str, Any]], Field(min_length=1, max_length=MOST_INPUTS)]

    def submission(self, name: str) -> Submission:
        """One user's message for each result. A list of content parts is one message."""
        single = isinstance(self.input, str) or isinstance(self.input[0], dict)
        rows = []
        for at, content in enumerate([self.input] if single else self.input):
            try:
                turns = [{"role": "user", "content": content}]
                rows.append(Row(f"{name}-{at}", (Message("user", ""),) if is_blank(content) else read_messages(turns)))
            except ProbelineError as error:
                raise RequestError(400, f"Input {at}: {error}.", "invalid_value", "input") from error
        return Submission(rows, self.end_user)


class GuardBody(Body):
    messages: Messages
    tools: Tools = []
    cache_salt: Label = ""

    def submission(self, name: str, explain: bool) -> Submission:
        messages, scope = conversation(self.messages, self.tools), cache_scope(self.end_user, self.cache_salt)
        origins = self._origins(len(messages)) if explain else None
        return Submission([Row(name, messages)], self.end_user, cache_scope=scope, origins=origins)

    def _origins(self, count: int) -> list[int]:
        """Tools may add a system message at the start, and one turn of Anthropic's may hold several results."""
        opened = count - len(conversation(self.messages)) if self.tools else 0
        origins = list(range(len(self.messages)))
        if count - opened != len(origins):
            filler = {"role": "user", "content": "."}
            origins = [at for at in origins for _ in conversation([self.messages[at], filler])[1:]]
        return ([-1] * opened + origins + origins[-1:] * count)[:count]


class ChatBody(Body):
    """What the chat session reads. Each engine's subclass adds the parameters that the engine supports."""

    messages: Messages
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    tools: Tools = []
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = Field({}, max_length=MOST_VARIABLES)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    # These change nothing in the answer.
    n: Literal[1] = 1
    store: Literal[False] = False
    modalities: list[Literal["text"]] = []
    metadata: dict[str, Any] = {}
    service_tier: str = ""
    prompt_cache_key: str = ""
    prompt_cache_retention: str = ""

    @field_validator("tools")
    @classmethod
    def _functions_only(cls, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if not all(map(_function_name, tools)):
            raise ValueError('each must have the form {"type": "function", "function": {"name": ...}}')
        return tools

    @field_validator("chat_template_kwargs")
    @classmethod
    def _settings_only(cls, variables: dict[str, Any]) -> dict[str, Any]:
        for name, value in variables.items():
            if not is_variable(name):
                raise ValueError(f"{name[:40]!r} is not a variable that a request may set")
            if isinstance(value, list | dict) or not SETTING.fullmatch(str(value)):
                raise ValueError(f"{name} must be true, false, a number or a short word. Put text in a message")
        return variables

    @model_validator(mode="after")
    def _choice_is_offered(self) -> Self:
        offered = list(map(_function_name, self.tools))
        if (self.tool_choice == "required" and not offered) or (
            isinstance(self.tool_choice, dict) and self.chosen_tool not in offered
        ):
            raise ValueError("tool_choice asks for a function that is not among the tools")
        return self

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The tools that the model is shown. One that must call none is shown none."""
        return [] if self.tool_choice == "none" else self.tools

    @property
    def raw_prompt(self) -> bool:
        """Whether the model is given the one message's text as it is, without the chat template."""
        return False

    @property
    def chosen_tool(self) -> str | None:
        return _function_name(self.tool_choice) if isinstance(self.tool_choice, dict) else None

    @property
    def template_variables(self) -> dict[str, Any]:
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return effort | self.chat_template_kwargs


def _function_name(tool: dict[str, Any]) -> str | None:
    function = tool.get("function")
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) and name.strip() else None

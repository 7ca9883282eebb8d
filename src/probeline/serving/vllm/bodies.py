"""The request bodies of the routes that generate. Each becomes a chat for the session, and a request for vLLM.

A parameter that is not listed is refused. vLLM checks the values of those that are only passed on.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, PrivateAttr, create_model

from probeline.data.tools import function_schemas
from probeline.serving.errors import RequestError
from probeline.serving.middleware import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from probeline.serving.schemas import Body, ChatBody, Label, Messages, Tools

MOST_CHOICES = 16
Choices = Annotated[int, Field(ge=1, le=MOST_CHOICES)]
SAMPLING = "stream temperature top_p top_k"
OPENAI_SAMPLING = f"{SAMPLING} min_p seed frequency_penalty presence_penalty repetition_penalty logit_bias stop"
CHAT_SAMPLING = f"{OPENAI_SAMPLING} stream_options min_tokens ignore_eos logprobs return_token_ids response_format"
NO_MESSAGES = [{"role": "user", "content": "."}]
"""vLLM is not given the conversation. It would only tokenise it again, and it would fetch what a message links to."""


def _passing(names: str, base: type[Body] = Body) -> Any:
    fields: dict[str, Any] = dict.fromkeys(names.split(), (Any, None))
    return create_model("Passing", __base__=base, cache_salt=(Label, ""), **fields)


class VllmChat(ChatBody):
    """What the session reads of a request on any route."""

    model_config = ConfigDict(extra="ignore")
    default_variables: ClassVar[Mapping[str, Any]] = {}
    route: ClassVar[type["RouteBody"]]
    n: Choices = 1  # type: ignore[assignment]
    _given: "RouteBody" = PrivateAttr()

    @classmethod
    def read(cls, body: bytearray) -> Self:
        given = cls.route.read(body)
        chat = super().read(bytearray(json.dumps(given.as_chat()).encode()))
        chat._given = given
        return chat

    @property
    def given(self) -> Any:
        """The body as the client sent it."""
        return self._given

    @property
    def raw_prompt(self) -> bool:
        return isinstance(self._given, CompletionBody)

    @property
    def template_variables(self) -> dict[str, Any]:
        """As in vLLM, an effort also switches thinking on or off."""
        thinking = {"enable_thinking": self.reasoning_effort != "none"} if self.reasoning_effort else {}
        return {**self.default_variables, **thinking, **super().template_variables}


class RouteBody(Body):
    def as_chat(self) -> dict[str, Any]:
        """The same request in the form of a chat completion. Parameters that the session does not read may stay."""
        return self._fields()

    def for_vllm(self, ids: list[int]) -> dict[str, Any]:
        """The request for vLLM's own route. It holds token ids, so that the prompt is tokenised as in training."""
        return self._fields() | {"messages": NO_MESSAGES, "kv_transfer_params": {"prompt_token_ids": ids}}

    def _fields(self, *without: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set if name not in without}


class ChatCompletionBody(
    _passing(f"{CHAT_SAMPLING} top_logprobs include_reasoning structured_outputs", RouteBody),  # type: ignore[misc]
    ChatBody,
):
    n: Choices = 1  # type: ignore[assignment]


class CompletionBody(_passing(CHAT_SAMPLING, RouteBody)):  # type: ignore[misc]
    prompt: str | Annotated[list[str], Field(min_length=1, max_length=1)]
    max_tokens: PositiveInt = 16
    n: Choices = 1
    echo: Literal[False] = False
    best_of: Literal[1] = 1

    def as_chat(self) -> dict[str, Any]:
        text = self.prompt if isinstance(self.prompt, str) else self.prompt[0]
        return {**self._fields(), "max_tokens": self.max_tokens, "messages": [{"role": "user", "content": text}]}

    def for_vllm(self, ids: list[int]) -> dict[str, Any]:
        return {**self._fields("best_of"), "prompt": ids}


class ResponseBody(
    _passing(  # type: ignore[misc]
        f"{OPENAI_SAMPLING} text top_logprobs include include_reasoning metadata service_tier prompt_cache_key "
        "parallel_tool_calls chat_template_kwargs",
        RouteBody,
    )
):
    input: str | Messages
    instructions: str = ""
    max_output_tokens: PositiveInt | None = None
    tools: Tools = Field([])
    tool_choice: str | dict[str, Any] = "auto"
    reasoning: dict[str, Any] = Field({})
    store: bool = False
    """vLLM keeps no response, whatever this says."""
    background: Literal[False] = False
    truncation: Literal["disabled"] = "disabled"

    def as_chat(self) -> dict[str, Any]:
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        if any(item.get("type") == "item_reference" for item in items):
            raise RequestError(400, "input: this server keeps no items. Send them whole.", "invalid_value", "input")
        choice = self.tool_choice
        return self._fields("store") | {
            "messages": [*_system(self.instructions), *items],
            "max_tokens": self.max_output_tokens,
            "tools": _functions(self.tools, "function"),
            "tool_choice": choice if isinstance(choice, str) else {"type": "function", "function": choice},
            "reasoning_effort": self.reasoning.get("effort"),
        }

    def for_vllm(self, ids: list[int]) -> dict[str, Any]:
        return {**self._fields(), "input": ".", "store": False, "kv_transfer_params": {"prompt_token_ids": ids}}


class MessageBody(_passing(f"{SAMPLING} stop_sequences chat_template_kwargs", RouteBody)):  # type: ignore[misc]
    messages: Messages
    max_tokens: PositiveInt
    system: str | list[dict[str, Any]] = ""
    tools: Tools = Field([])
    tool_choice: dict[str, Any] = Field({})
    metadata: dict[str, Any] = Field({})
    thinking: dict[str, Any] = Field({})
    output_config: dict[str, Any] = Field({})

    def as_chat(self) -> dict[str, Any]:
        kind = str(self.tool_choice.get("type", "auto"))
        choices = {"any": "required", "tool": {"type": "function", "function": self.tool_choice}}
        effort = "none" if self.thinking.get("type") == "disabled" else self.output_config.get("effort")
        return self._fields() | {
            "messages": [*_system(self.system), *self.messages],
            "tools": _functions(self.tools, "custom"),
            "tool_choice": choices.get(kind, kind),
            "reasoning_effort": "xhigh" if effort == "max" else effort,
            "user": self.metadata.get("user_id"),
        }

    def for_vllm(self, ids: list[int]) -> dict[str, Any]:
        return {"model": "", **super().for_vllm(ids), "system": None}


def _system(content: Any) -> list[dict[str, Any]]:
    return [{"role": "system", "content": content}] if content else []


def _functions(tools: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    """The tools in the chat's form. Those that a server would run itself are refused."""
    functions = function_schemas([tool for tool in tools if tool.get("type", kind) == kind])
    if len(functions) != len(tools):
        cause = "tools: each must be a named function that the client runs."
        raise RequestError(400, cause, "unsupported_parameter", "tools")
    return functions


def schemas(default_variables: Mapping[str, Any]) -> dict[str, type[VllmChat]]:
    """By path. `default_variables` are the chat template's, where a request sets no others."""
    routes = {CHAT: ChatCompletionBody, COMPLETIONS: CompletionBody, RESPONSES: ResponseBody, MESSAGES: MessageBody}
    made = {path: create_model("VllmChat", __base__=VllmChat) for path in routes}
    for path, schema in made.items():
        schema.route, schema.default_variables = routes[path], default_variables
    return made

"""Validating request bodies."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from probeline._util.errors import ProbelineError
from probeline.data import Row
from probeline.data.formats import read_messages
from probeline.serving.errors import RequestError

MOST_INPUTS, MOST_MESSAGES = 256, 2048


class Body(BaseModel):
    """A parameter that would be ignored is refused. `model` is the exception, since there is only one."""

    model_config = ConfigDict(extra="forbid")
    model: str = ""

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
            cause = "this server does not support it" if first["type"] == "extra_forbidden" else first["msg"]
            raise RequestError(400, f"{first['loc'][0] if first['loc'] else 'The body'}: {cause}.") from error


class ModerationBody(Body):
    input: str | Annotated[list[str] | list[dict[str, Any]], Field(min_length=1, max_length=MOST_INPUTS)]

    def rows(self, name: str) -> list[Row]:
        """One user's message for each result. A list of content parts is one message."""
        single = isinstance(self.input, str) or isinstance(self.input[0], dict)
        rows = []
        for at, content in enumerate([self.input] if single else self.input):
            try:
                rows.append(Row(f"{name}-{at}", read_messages([{"role": "user", "content": content}])))
            except ProbelineError as error:
                raise RequestError(400, f"Input {at}: {error}.") from error
        return rows


class ChatBody(Body):
    """What the chat session reads. Each engine's subclass adds the parameters that the engine supports."""

    messages: list[dict[str, Any]] = Field(min_length=1, max_length=MOST_MESSAGES)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    n: Literal[1] = 1

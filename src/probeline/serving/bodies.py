"""The requests that the server understands."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from probeline.serving.refusals import Refusal

MOST_INPUTS, MOST_MESSAGES = 256, 2048
Stop = Annotated[str, Field(min_length=1, max_length=256)]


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
            raise Refusal(400, f"{first['loc'][0] if first['loc'] else 'The body'}: {cause}.") from error


class ModerationBody(Body):
    input: str | Annotated[list[str] | list[dict[str, Any]], Field(min_length=1, max_length=MOST_INPUTS)]

    @property
    def contents(self) -> list[Any]:
        """One for each result. A list of content parts is one message."""
        return [self.input] if isinstance(self.input, str) or isinstance(self.input[0], dict) else self.input


class StreamOptions(BaseModel):
    include_usage: bool | None = False


class ChatBody(Body):
    messages: list[dict[str, Any]] = Field(min_length=1, max_length=MOST_MESSAGES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] = []
    user: str = ""
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)

"""An OpenAI-compatible endpoint. The `openai` library retries, and honours Retry-After."""

import os
import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, NonNegativeInt, ValidationError

from probeline._util.errors import ProbelineError, require
from probeline._util.progress import log
from probeline.llm.config import LLMConfig, is_loopback
from probeline.llm.types import Failure, LLMReply, LLMRequest, ReplyToken

TOP_TOKENS = 5
DEAD_AFTER = 8
"""After this many requests in a row fail to connect, the rest try once each until one gets through."""
ANY_ADDRESS = ("0.0.0.0", "::")
"""What servers print as their address. It leads to this machine."""
TOO_LONG = re.compile(r"context.(length|size|window)|maximum (model|context)|too (long|many tokens)", re.IGNORECASE)
OPTIONAL = {
    "logprobs": "logprobs",
    "response_format": "response_format|json_schema",
    "max_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "seed": r"\bseed\b",
}
"""Parameters that some models reject, and how their complaint reads."""
ENDINGS: dict[str | None, Failure] = {"length": "cut off", "content_filter": "refused", "error": "error"}


class RemoteBackend:
    def __init__(self, settings: LLMConfig) -> None:
        assert settings.endpoint is not None
        self._openai = openai = require("openai", "llm")
        self._model, self._url = settings.llm, settings.endpoint.rstrip("/")
        host = urlsplit(self._url).hostname or ""
        local = is_loopback(host) or host in ANY_ADDRESS
        self._key = _key(settings, host)
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            timeout=settings.timeout,
            max_retries=settings.retries,
            # A redirect, or a proxy in front of a local server, would take the text where the user did not send it.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not local),
        )
        if host != "api.openai.com":
            self._client.organization = self._client.project = None
        self._rejected: frozenset[str] = frozenset()
        self._connection_failures = 0
        self.identity = f"{self._url} {self._model}"

    def complete(self, request: LLMRequest) -> LLMReply:
        openai, body = self._openai, self._body(request)
        client = self._client if self._connection_failures < DEAD_AFTER else self._client.with_options(max_retries=0)
        try:
            content = client.chat.completions.with_raw_response.create(**body).content
        except openai.APITimeoutError:
            return LLMReply(failure="timed out")
        except openai.APIConnectionError:
            self._connection_failures += 1
            return LLMReply(failure="unreachable", detail=f"no connection to {self._url}")
        except openai.APIStatusError as error:
            return self._after_status(error.status_code, self._sanitised(error.response.text), request, body)
        except UnicodeEncodeError:
            return LLMReply(failure="error", detail="the text is not valid Unicode")
        self._connection_failures = 0
        reply = parse_completion(content)
        return replace(reply, detail=self._sanitised(reply.detail))

    def _body(self, request: LLMRequest) -> dict[str, Any]:
        rejected = self._rejected
        body: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed}
        body["max_completion_tokens" if "max_tokens" in rejected else "max_tokens"] = request.max_tokens
        if request.logprobs and "logprobs" not in rejected:
            body |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        if request.schema is not None:
            schema = {"name": "answer", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        turns = request.turns_with_schema if "response_format" in rejected else request.turns
        return {"model": self._model, "messages": turns} | {name: body[name] for name in body if name not in rejected}

    def _after_status(self, status: int, said: str, request: LLMRequest, body: dict[str, Any]) -> LLMReply:
        self._connection_failures = 0
        if status == 413 or (status != 429 and TOO_LONG.search(said)):
            return LLMReply(failure="too long")
        for name, complaint in OPTIONAL.items():
            if status in (400, 403, 422) and name in body and re.search(complaint, said):
                if name not in self._rejected:
                    self._rejected |= {name}
                    log.info("%s does not take %s, so it is asked without.", self._model, name)
                return self.complete(request)
        if status in (401, 404, 405) or status < 400:
            remedy = "Check the key in PROBELINE_API_KEY" if status == 401 else "Check --endpoint and --llm"
            raise ProbelineError(f"{self._url} answered {status}: {said or 'no message'}. {remedy}.")
        return LLMReply(failure="rate limited" if status == 429 else "error", detail=f"{status} {said}".strip())

    def _sanitised(self, text: str) -> str:
        """A server's message, shortened and printable, without the key, which some servers repeat."""
        text = text.replace(self._key, "[key]") if self._key else text
        return "".join(filter(str.isprintable, " ".join(text[:300].split())))


def _key(settings: LLMConfig, host: str) -> str:
    usual = ["PROBELINE_API_KEY", *(["OPENAI_API_KEY"] if host == "api.openai.com" else [])]
    names = [settings.key_variable] if settings.key_variable else usual
    key = next(filter(None, map(os.environ.get, names)), "").strip()
    if settings.key_variable and not key:
        raise ProbelineError("--key-variable must be the name of an environment variable that is set, not a key.")
    if not (key.isascii() and key.isprintable()):
        raise ProbelineError(f"The key in {' or '.join(names)} holds characters that no key has. Set it again.")
    return key


class _TokenLogprob(BaseModel):
    token: str
    logprob: float | None = None
    top_logprobs: list["_TokenLogprob"] | None = None


class _Logprobs(BaseModel):
    content: list[_TokenLogprob] | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thought: bool | None = None


class _Message(BaseModel):
    content: str | list[str | _Part] | None = None
    refusal: str | None = None

    @property
    def parts(self) -> list[_Part]:
        listed = self.content if isinstance(self.content, list) else [self.content or ""]
        parts = [_Part(text=each) if isinstance(each, str) else each for each in listed]
        return [*parts, _Part(refusal=self.refusal)]


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class _Completion(BaseModel):
    choices: list[_Choice]
    usage: _Usage | None = None


def parse_completion(content: bytes) -> LLMReply:
    """The library builds its own objects without checking them, so the body is validated here."""
    try:
        completion = _Completion.model_validate_json(content)
        choice = completion.choices[0]
    except (ValidationError, IndexError):
        return LLMReply(failure="malformed", detail="the body is not a chat completion")
    parts, usage = choice.message.parts, completion.usage or _Usage()
    # Parts of other types hold reasoning.
    text = "".join(part.text or "" for part in parts if part.type in ("text", "output_text") and not part.thought)
    refusal = "".join(part.refusal or "" for part in parts)
    failure = "refused" if refusal else ENDINGS.get(choice.finish_reason)
    tokens = tuple(
        ReplyToken(at.token, {each.token: each.logprob for each in at.top_logprobs or () if each.logprob is not None})
        for at in (choice.logprobs and choice.logprobs.content) or ()
    )
    return LLMReply(
        text,
        failure or (None if text.strip() else "malformed"),
        refusal or ("" if failure or text.strip() else "the reply is empty"),
        tokens,
        usage.prompt_tokens or 0,
        usage.completion_tokens or 0,
    )

"""An OpenAI-compatible endpoint. The `openai` library retries, and honours Retry-After."""

import os
import re
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, NonNegativeInt, ValidationError

from probeline._util.errors import ProbelineError, require
from probeline._util.progress import log
from probeline.llm.config import LLMConfig, is_loopback
from probeline.llm.types import UNCACHED, Failure, LLMReply, LLMRequest, ReplyToken

TOP_TOKENS = 5
DEAD_AFTER = 8
"""After this many requests in a row fail to connect, the rest try once each until one gets through."""
ANY_ADDRESS = ("0.0.0.0", "::")
"""What servers print as their address. It leads to this machine."""
CONTEXT_EXCEEDED = re.compile(r"context.(length|size|window)|maximum (model|context)", re.IGNORECASE)
TOO_LONG = re.compile(r"too (long|many tokens)", re.IGNORECASE)
"""This counts only in a 4xx reply. A server error may say that the request took too long."""
FILTERED = re.compile(r"content.?(filter|policy|management)|moderation|usage polic", re.IGNORECASE)
BAD_KEY = re.compile(r"api[ _-]?key|unauthori[sz]ed|authenticat|credential", re.IGNORECASE)
NO_CREDIT = re.compile(
    r"credit balance|billing|insufficient.(credit|balance|funds|quota)|budget.*exceeded", re.IGNORECASE
)
LONGEST_ERROR = 4000
BAD_REQUEST = (400, 403, 422)
OPTIONAL = {
    "max_tokens": r"max_completion_tokens",
    "response_format": r"response.?format|json.?schema|structured.output",
    "strict": r"\bstrict\b",
    "temperature": r"temperature",
    "seed": r"seed\b",
    "logprobs": r"log.?prob",
}
"""Parameters that some models reject, the most needed first, with a pattern for an error that names each.

`max_tokens` is replaced by `max_completion_tokens`. The others are left out.
"""
ENDINGS: dict[str | None, Failure] = {"length": "cut off", "content_filter": "refused", "error": "error"}


class _HttpError(NamedTuple):
    status: int
    message: str

    @property
    def too_long(self) -> bool:
        if self.status in BAD_REQUEST and TOO_LONG.search(self.message):
            return True
        return self.status == 413 or (
            self.status in (*BAD_REQUEST, 500) and bool(CONTEXT_EXCEEDED.search(self.message))
        )

    @property
    def filtered(self) -> bool:
        return self.status in BAD_REQUEST and bool(FILTERED.search(self.message))

    def suspects(self, sent: list[str]) -> list[str]:
        """The parameters to try without: the first that the message names, or for a bad request all that can go."""
        if self.too_long or self.filtered or self.status not in (*BAD_REQUEST, 404, 500, 501):
            return []
        named = [name for name in sent if re.search(OPTIONAL[name], self.message, re.IGNORECASE)]
        if named[:1] == ["response_format"] and "strict" in sent:
            return ["response_format", "strict"]  # the server may reject only that part of it
        return named[:1] or [name for name in sent if name != "max_tokens" and self.status in (*BAD_REQUEST, 501)]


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
        """Ask, and after an error that an optional parameter may have caused, ask again without."""
        unused = {"logprobs": not request.logprobs} | dict.fromkeys(
            ("strict", "response_format"), request.schema is None
        )
        known, dropped = self._rejected, list[str]()
        result = self._send(request, known)
        while isinstance(result, _HttpError):
            sent = [name for name in OPTIONAL if name not in (*known, *dropped) and not unused.get(name)]
            if not (suspects := result.suspects(sent)):
                return self._failure(result)
            dropped += suspects
            result = self._send(request, known.union(dropped))
        if not dropped or result.failure in UNCACHED:
            return result
        # Several were dropped on suspicion, so each is put back if the endpoint takes it.
        for name in sorted(dropped, key=list(OPTIONAL).index) if len(dropped) > 1 else ():
            fuller = self._send(request, known.union(dropped) - {name})
            if isinstance(fuller, LLMReply) and fuller.failure not in UNCACHED:
                result = fuller
                dropped.remove(name)
            elif isinstance(fuller, LLMReply) or not fuller.suspects([name]):
                # An outage does not show whether the parameter is rejected, so nothing is remembered.
                return result
        for name in sorted(set(dropped) - self._rejected):
            log.info("%s does not take %s, so it is asked without.", self._model, name)
        self._rejected = self._rejected.union(dropped)
        return result

    def _send(self, request: LLMRequest, rejected: frozenset[str]) -> LLMReply | _HttpError:
        openai, body = self._openai, self._body(request, rejected)
        client = self._client if self._connection_failures < DEAD_AFTER else self._client.with_options(max_retries=0)
        try:
            content = client.chat.completions.with_raw_response.create(**body).content
        except openai.APITimeoutError:
            return LLMReply(failure="timed out")
        except openai.APIConnectionError:
            self._connection_failures += 1
            return LLMReply(failure="unreachable", detail=f"no connection to {self._url}")
        except openai.APIStatusError as error:
            self._connection_failures = 0
            return _HttpError(error.status_code, self._without_key(error.response.text)[:LONGEST_ERROR])
        except UnicodeEncodeError:
            return LLMReply(failure="error", detail="the text is not valid Unicode")
        self._connection_failures = 0
        reply = parse_completion(content)
        return replace(reply, detail=self._sanitised(reply.detail))

    def _body(self, request: LLMRequest, rejected: frozenset[str]) -> dict[str, Any]:
        body: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed}
        body["max_completion_tokens" if "max_tokens" in rejected else "max_tokens"] = request.max_tokens
        if request.logprobs and "logprobs" not in rejected:
            body |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        if request.schema is not None:
            # Without `strict`, OpenAI takes the schema only as a hint.
            schema = {"name": "answer", "schema": request.schema} | ({} if "strict" in rejected else {"strict": True})
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        turns = request.turns_with_schema if "response_format" in rejected else request.turns
        return {"model": self._model, "messages": turns} | {name: body[name] for name in body if name not in rejected}

    def _failure(self, error: _HttpError) -> LLMReply:
        """The failed reply for an error. One that every request would meet raises `ProbelineError`."""
        status, message = error.status, self._sanitised(error.message)
        if error.too_long:
            return LLMReply(failure="too long")
        if error.filtered:
            return LLMReply(failure="refused", detail=f"{status} {message}")
        if status == 402 or (status in BAD_REQUEST and NO_CREDIT.search(message)):
            remedy = "Check the account's credit"
        elif status == 401 or (status in BAD_REQUEST and BAD_KEY.search(message)):
            remedy = "Check the key in PROBELINE_API_KEY"
        elif status in (404, 405) or status < 400:
            remedy = "Check --endpoint and --llm"
        else:
            return LLMReply(failure="rate limited" if status == 429 else "error", detail=f"{status} {message}".strip())
        raise ProbelineError(f"{self._url} answered {status}: {message or 'no message'}. {remedy}.")

    def _without_key(self, text: str) -> str:
        """Some servers repeat the key in their messages."""
        return text.replace(self._key, "[key]") if self._key else text

    def _sanitised(self, text: str) -> str:
        """A server's message, shortened and printable."""
        return "".join(filter(str.isprintable, " ".join(self._without_key(text)[:300].split())))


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


class _ContentPart(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thought: bool | None = None


class _Message(BaseModel):
    content: str | list[str | _ContentPart] | None = None
    refusal: str | None = None

    @property
    def parts(self) -> list[_ContentPart]:
        listed = self.content if isinstance(self.content, list) else [self.content or ""]
        parts = [_ContentPart(text=each) if isinstance(each, str) else each for each in listed]
        return [*parts, _ContentPart(refusal=self.refusal)]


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
        failure or (None if text.strip() else "empty"),
        refusal,
        tokens,
        usage.prompt_tokens or 0,
        usage.completion_tokens or 0,
    )

"""The ASGI middleware that checks keys and limits, counts responses, and ends requests that fail or must stop."""

import asyncio
import re
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeline.llm.config import is_loopback
from probeline.serving.config import Keys, ServerConfig
from probeline.serving.errors import RequestError, error_response, stream_event
from probeline.serving.metrics import Metrics

CHAT, MODERATIONS, GUARD = "/v1/chat/completions", "/v1/moderations", "/v1/guard"
GUARDRAIL = "/beta/litellm_basic_guardrail_api"
COMPLETIONS, RESPONSES, MESSAGES = "/v1/completions", "/v1/responses", "/v1/messages"
ROUTES = {MODERATIONS: "moderations", GUARD: "guard", GUARDRAIL: "litellm"}
ROUTES |= dict.fromkeys((CHAT, COMPLETIONS, RESPONSES, MESSAGES), "chat")
REQUEST_ID = re.compile(r"[ -~]{1,512}")
BODY_SECONDS = 30
CLIENT_LEFT = 499
ERROR_SECONDS = 2
"""How long an error may take to send. A client that has stopped reading must not delay a shutdown."""
SHUTTING_DOWN = "The server is shutting down. Send the request again."


class Drain:
    """A shutdown that refuses new requests, lets the others run for `seconds`, and then ends them with a 503."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.begun = seconds, False
        self._deadlines: set[asyncio.Timeout] = set()

    def begin(self) -> None:
        if not self.begun:
            self.begun = True
            for deadline in self._deadlines:
                deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)

    async def finish(self) -> None:
        """Begin, and wait until no request is left."""
        self.begin()
        while self._deadlines:
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        if self.begun:
            raise RequestError(503, SHUTTING_DOWN)
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield
        except TimeoutError:
            if deadline.expired():
                raise RequestError(503, SHUTTING_DOWN) from None
            raise
        finally:
            self._deadlines.discard(deadline)


class _Sender:
    """Passes on a response, and remembers how far it has come."""

    def __init__(self, send: Send, request_id: str) -> None:
        self._send, self.status, self._ended = send, CLIENT_LEFT, False
        self._header = b"x-request-id", request_id.encode()

    async def __call__(self, message: Message) -> None:
        # An engine may still be sending after `fail` has ended its response.
        if not self._ended:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), self._header]}
            await self._send(message)
            self.status = message.get("status", self.status)
            self._ended = message["type"] == "http.response.body" and not message.get("more_body")

    async def fail(self, error: Exception, scope: Scope, receive: Receive) -> None:
        """End with a JSON error, or with an error event if a stream has begun."""
        status, content = error_response(error)
        with suppress(TimeoutError):
            async with asyncio.timeout(ERROR_SECONDS):
                if self.status == CLIENT_LEFT:
                    headers = {"Retry-After": "1"} if status in (429, 503) else None
                    await JSONResponse(content, status, headers)(scope, receive, self)
                else:
                    # Anthropic's clients skip an event that has no name.
                    event = "event: error\n" * (scope["path"] == MESSAGES) + stream_event(content)
                    await self({"type": "http.response.body", "body": event.encode()})


class AccessMiddleware:
    """Fills in the request's state: `operator`, `sees_thresholds`, `request_id`, `body`, and `cleanup`, an exit stack
    that outlasts the response. /health gets the first two alone."""

    def __init__(self, app: ASGIApp, settings: ServerConfig, keys: Keys, metrics: Metrics, drain: Drain) -> None:
        self._app, self._settings, self._keys, self._metrics = app, settings, keys, metrics
        self._drain = drain
        self._under_way: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, route = Request(scope, receive), ROUTES.get(scope["path"], "other")
        role = self._identify(request)
        if scope["path"] == "/health" and not self._drain.begun:
            return await self._app(scope, receive, send)
        given = request.headers.get("x-request-id", "")
        request.state.request_id = given if REQUEST_ID.fullmatch(given) else f"req-{uuid.uuid4().hex}"
        start, sender = time.monotonic(), _Sender(send, request.state.request_id)
        try:
            async with self._drain.deadline(), AsyncExitStack() as request.state.cleanup:
                self._check_access(request, route, role)
                self._count(route, 1)
                request.state.cleanup.callback(self._count, route, -1)
                request.state.body = await self._body(request)
                await self._until_disconnect(scope, receive, sender)
        except ClientDisconnect:
            pass
        except Exception as error:
            await sender.fail(error, scope, receive)
        self._metrics.responses.labels(route, sender.status).inc()
        if sender.status == 200:
            self._metrics.seconds.labels(route).observe(time.monotonic() - start)

    def _identify(self, request: Request) -> str | None:
        keys = self._keys
        role = keys.role_of(request.headers.get("authorization", ""), request.headers.get("x-api-key", ""))
        request.state.operator = role == "operator"
        # A server with no keys has no operator to tell apart, and only programs on its own machine can ask.
        request.state.sees_thresholds = role == "operator" or not (keys.client or keys.operator or _is_remote(request))
        return role

    def _check_access(self, request: Request, route: str, role: str | None) -> None:
        if role is None:
            raise RequestError(401, "Send the server's key as a bearer token.")
        if not self._keys.client and _is_remote(request):
            raise RequestError(403, "Without a key, this server answers only programs that address it on loopback.")
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._under_way[route] >= self._settings.max_queue:
            raise RequestError(429, f"{self._settings.max_queue:,} requests are under way. Try again shortly.")

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body:
            raise RequestError(413, f"A request may have {self._settings.max_body:,} bytes. Send less at once.")

    def _count(self, route: str, change: int) -> None:
        self._under_way[route] += change
        self._metrics.under_way.labels(route).inc(change)

    async def _body(self, request: Request) -> bytearray:
        body = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
            return body
        raise RequestError(408, f"The request did not arrive within {BODY_SECONDS} seconds.")

    async def _until_disconnect(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._app(scope, asyncio.Future, send))
        left = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            work.cancel()
            try:
                with suppress(asyncio.CancelledError):
                    await work
            finally:
                # A failed task and this frame refer to each other, which would keep the request's body in memory.
                del work


def _is_remote(request: Request) -> bool:
    """Without a key, any web page could reach a loopback server through its visitor's browser."""
    return "origin" in request.headers or not is_loopback(request.url.hostname or "")

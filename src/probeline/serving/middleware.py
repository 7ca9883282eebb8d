"""The ASGI middleware that checks keys and limits, counts responses, and cancels work when its client leaves."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeline.llm.config import is_loopback
from probeline.serving.config import Keys, ServerConfig
from probeline.serving.errors import RequestError, error_response
from probeline.serving.metrics import Metrics

ROUTES = {"/v1/chat/completions": "chat", "/v1/moderations": "moderations"}
BODY_SECONDS = 30
CLIENT_LEFT = 499


class AccessMiddleware:
    """Puts `operator`, `body` and `cleanup` (an exit stack that outlasts the response) in the request's state."""

    def __init__(self, app: ASGIApp, settings: ServerConfig, keys: Keys, metrics: Metrics) -> None:
        self._app, self._settings, self._keys, self._metrics = app, settings, keys, metrics
        self._under_way: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        request, route = Request(scope, receive), ROUTES.get(scope["path"], "other")
        start, status = time.monotonic(), CLIENT_LEFT

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_access(request, route)
            async with AsyncExitStack() as request.state.cleanup:
                self._count(route, 1)
                request.state.cleanup.callback(self._count, route, -1)
                request.state.body = await self._body(request)
                await self._until_disconnect(scope, receive, send_and_note_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status != CLIENT_LEFT:
                raise
            code, content = error_response(error)
            await JSONResponse(content, code, {"Retry-After": "1"} if code == 429 else None)(
                scope, receive, send_and_note_status
            )
        self._metrics.responses.labels(route, status).inc()
        if status == 200:
            self._metrics.seconds.labels(route).observe(time.monotonic() - start)

    def _check_access(self, request: Request, route: str) -> None:
        role = self._keys.role_of(request.headers.get("authorization", ""))
        if role is None:
            raise RequestError(401, "Send the server's key as a bearer token.")
        request.state.operator = role == "operator"
        # Without a key, any web page could reach a loopback server through its visitor's browser.
        if not self._keys.client and ("origin" in request.headers or not is_loopback(request.url.hostname or "")):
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
            with suppress(asyncio.CancelledError):
                await work

"""The middleware in front of vLLM's routes. It opens those that are monitored, and adds the operator's."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.exceptions import GenerationError
from vllm.platforms import current_platform

from probeline._util.errors import ProbelineError
from probeline.serving.errors import RequestError, error_response
from probeline.serving.middleware import AccessMiddleware, Drain
from probeline.serving.session import ChatSession, operator_view
from probeline.serving.vllm.engine import monitored, probe_args, request_body
from probeline.serving.vllm.protocol import KEY
from probeline.serving.vllm.supported import chat_schema

CHAT, DECISIONS, METRICS = "/v1/chat/completions", "/probeline/decisions/", "/probeline/metrics"
PASSED = ("/health", "/metrics", "/v1/models")
_session: ContextVar[ChatSession[Any]] = ContextVar("session")


class ProbeRoutes:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._access: AccessMiddleware | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._access is None:
            state = scope["app"].state
            self._service, keys = getattr(state.args, KEY)
            self._schema = chat_schema(current_platform.is_cpu())
            self._context = state.engine_client.model_config.max_model_len
            state.openai_serving_chat.engine_client = MonitoredEngineClient(state.engine_client)
            # Clients must not see the server's folders.
            for model in state.openai_serving_models.base_model_paths:
                model.model_path = model.name
            drain = Drain(self._service.settings.drain_seconds)
            _drain_before_shutdown(state.engine_client, drain)
            self._access = AccessMiddleware(self._route, self._service.settings, keys, self._service.metrics, drain)
        await self._access(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "lifespan" or scope["path"] in PASSED:
            return await self._app(scope, receive, send)
        path, state = scope["path"], Request(scope).state
        if path == CHAT:
            session = await self._service.open_chat(state.body, self._schema, self._context, state.request_id)
            _session.set(session)
            return await self._forward(scope, request_body(session), send)
        if path == METRICS:
            response = Response(self._service.render_metrics(state), media_type=CONTENT_TYPE_LATEST)
        elif path.startswith(DECISIONS):
            response = JSONResponse(self._decision(path.removeprefix(DECISIONS), state.operator))
        else:
            raise RequestError(404, f"The probe does not follow this route, so it is closed. Use {CHAT}.")
        await response(scope, receive, send)

    def _decision(self, name: str, operator: bool) -> dict[str, Any]:
        if not operator:
            raise RequestError(403, "Scores need the operator's key.")
        found = next((details for chat, details in reversed(self._service.recent_chats) if chat == name), None)
        if found is None:
            raise RequestError(404, "No recent chat that has ended has this id.")
        return {"id": name, **operator_view(found)}

    async def _forward(self, scope: Scope, body: bytes, send: Send) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        # Other headers would let a client choose its chat's id, and so pose as another in the audit log.
        scope = {**scope, "headers": [(b"content-type", b"application/json")]}
        try:
            # vLLM frees a request's work when it receives a disconnect, but not when it is cancelled.
            await asyncio.shield(self._app(scope, inbox.get, send))
        finally:
            inbox.put_nowait({"type": "http.disconnect"})


def _drain_before_shutdown(client: Any, drain: Drain) -> None:
    """On a signal, vLLM shuts its engine down from another thread, and then drops every connection."""
    loop, loop_thread, shutdown = asyncio.get_running_loop(), threading.get_ident(), client.shutdown

    def drain_first(*args: Any, **kwargs: Any) -> None:
        if threading.get_ident() != loop_thread and loop.is_running() and not drain.begun:
            asyncio.run_coroutine_threadsafe(drain.finish(), loop).result()
        shutdown(*args, **kwargs)

    client.shutdown = drain_first


class MonitoredEngineClient:
    """Replaces the engine client of vLLM's chat route, and passes each result through the request's session."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def generate(self, prompt: Any, sampling: Any, name: str, **options: Any) -> AsyncIterator[Any]:
        session = _session.get()
        session.id = name
        sampling.extra_args = {KEY: probe_args(session)}
        sampling.max_tokens = min(sampling.max_tokens, session.limit)
        sampling.min_tokens = min(sampling.min_tokens, sampling.max_tokens)
        return _without_causes(monitored(session, self._client.generate(prompt, sampling, name, **options)))


async def _without_causes(results: Any) -> AsyncIterator[Any]:
    """vLLM shows the client what an error says, so the session's errors are replaced by their public message."""
    try:
        async with aclosing(results):
            async for result in results:
                yield result
    except (ProbelineError, OSError) as error:
        raise GenerationError(error_response(error)[1]["error"]["message"]) from error

"""The middleware in front of vLLM's routes. It opens those that are monitored, and adds the probes' own."""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.exceptions import GenerationError
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.utils.async_utils import merge_async_iterators

from probeline._util.errors import ProbelineError
from probeline.serving.config import Keys
from probeline.serving.errors import RequestError, error_response
from probeline.serving.middleware import CHAT, RESPONSES, AccessMiddleware, Drain
from probeline.serving.routes import ScoringRoutes, health
from probeline.serving.session import ChatSession, Service, operator_view
from probeline.serving.vllm.bodies import VllmChat, schemas
from probeline.serving.vllm.client import ProbeClient
from probeline.serving.vllm.engine import monitored, reply_args
from probeline.serving.vllm.protocol import FILTERED, KEY, ProbeArgs
from probeline.serving.vllm.replies import holding_calls, saying_stopped

DECISIONS, METRICS = "/probeline/decisions/", "/probeline/metrics"
PASSED = ("/metrics", "/v1/models", "/version")
HANDLERS = (
    "openai_serving_chat",
    "openai_serving_completion",
    "openai_serving_responses",
    "anthropic_serving_messages",
)
_unstarted: ContextVar[list[ChatSession[VllmChat]]] = ContextVar("sessions")
"""The sessions of the request in hand, one for each choice, until the engine takes them."""


class Started(NamedTuple):
    """What `ProbeRoutes` finds under `KEY` in vLLM's arguments."""

    service: Service
    keys: Keys
    client: ProbeClient


class ProbeRoutes:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._access: AccessMiddleware | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._access = self._access or self._set_up(scope["app"].state)
        await self._access(scope, receive, send)

    def _set_up(self, state: Any) -> AccessMiddleware:
        started: Started = getattr(state.args, KEY)
        self._service, self._client = service, client = started.service, started.client
        self._schemas = schemas(state.args.default_chat_template_kwargs or {})
        if state.openai_serving_responses.use_harmony:
            # For gpt-oss that route has a parser of its own, which would send a part of a tool call.
            del self._schemas[RESPONSES]
        for handler in (getattr(state, name) for name in HANDLERS):
            handler.engine_client = MonitoredEngineClient(client)
            for name in ("parser_cls", "parser"):
                if parser := getattr(handler, name, None):
                    setattr(handler, name, holding_calls(parser))
        # Clients must not see the server's folders.
        models = state.openai_serving_models.base_model_paths
        for model in models:
            model.model_path = model.name
        self._scoring = ScoringRoutes(service, client, models[0].name).handlers
        drain = Drain(service.settings.drain_seconds)
        _drain_before_shutdown(client.engine, drain)
        return AccessMiddleware(self._route, service.settings, started.keys, service.metrics, drain)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "lifespan" or scope["path"] in PASSED:
            return await self._app(scope, receive, send)
        path, request = scope["path"], Request(scope)
        if (path in self._schemas or path in self._scoring) and request.method != "POST":
            raise RequestError(405, f"{path} takes POST alone.")
        if path in self._schemas:
            return await self._generate(request, send)
        if path in self._scoring:
            response = await self._scoring[path](request)
        elif path == "/health":
            response = Response(status_code=503) if self._client.engine.errored else health(self._service, request)
        elif path == METRICS:
            response = Response(self._service.render_metrics(request.state), media_type=CONTENT_TYPE_LATEST)
        elif path.startswith(DECISIONS):
            response = JSONResponse(self._decision(path.removeprefix(DECISIONS), request.state.operator))
        else:
            raise RequestError(404, f"The probe does not follow this route, so it is closed. Use {CHAT}.")
        await response(scope, receive, send)

    async def _generate(self, request: Request, send: Send) -> None:
        path, state, client = request.scope["path"], request.state, self._client
        session = await self._service.open_chat(
            state.body, self._schemas[path], client.context, state.request_id, client
        )
        body = session.body.given.for_vllm(session.prompt.ids.tolist())
        if "seed" in body and current_platform.is_cpu():
            # vLLM's engine dies there if a prompt with a seed is split into chunks.
            raise RequestError(400, "seed: this server does not support it.", "unsupported_parameter", "seed")
        _unstarted.set([session, *(session.another() for _ in range(1, session.body.n))])
        send = saying_stopped(path, send, lambda: session.finish_reason == FILTERED)
        await self._forward(request.scope, json.dumps(body).encode(), send)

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
            # vLLM cancels this task only after the engine has stopped, and it may log that stop as a crash first.
            if client.output_handler is not None:
                loop.call_soon_threadsafe(client.output_handler.cancel)
        shutdown(*args, **kwargs)

    client.shutdown = drain_first


class MonitoredEngineClient:
    """Replaces the engine client of vLLM's routes, and passes each result through the request's session."""

    def __init__(self, client: ProbeClient) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client.engine, name)

    def generate(self, _prompt: Any, sampling: Any, name: str, **options: Any) -> AsyncIterator[Any]:
        """The model is given the session's prompt, whatever the route made of it. Each choice is a request."""
        sessions = _unstarted.get()
        if not sessions:
            raise GenerationError("A request may have one reply. Only that is monitored.")
        choices = [self._choice(each, at, sampling.clone(), name, options) for at, each in enumerate(sessions)]
        sessions.clear()
        return _without_causes(_merged(choices, sampling.output_kind == RequestOutputKind.FINAL_ONLY))

    def _choice(
        self, session: ChatSession[VllmChat], index: int, sampling: Any, name: str, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        # Two routes number their requests to the engine, and a client sees the id without that number.
        name = name.removesuffix("-0").removesuffix("_0")
        session.id = f"{name}-{index}" if index else name
        sampling.n, sampling.seed = 1, None if sampling.seed is None else sampling.seed + index
        sampling.extra_args = {KEY: ProbeArgs(probes=self._client.keys(session.probes), reply=reply_args(session))}
        sampling.max_tokens = min(sampling.max_tokens, session.limit)
        sampling.min_tokens = min(sampling.min_tokens, sampling.max_tokens)
        prompt = self._client.prompt(session.prompt.ids, session.probes, session.body.given.cache_salt)
        return monitored(session, self._client.engine.generate(prompt, sampling, session.id, **options))


async def _merged(choices: Sequence[AsyncGenerator[Any, None]], whole: bool) -> AsyncGenerator[Any, None]:
    """The choices' results as those of one request. With `whole`, there is only one result."""
    ended = {}
    async with aclosing(merge_async_iterators(*choices)) as results:
        async for index, result in results:
            [output] = result.outputs
            output.index = index
            if result.finished:
                ended[index] = output
            result.finished = len(ended) == len(choices)
            if whole and result.finished:
                result.outputs = [ended[at] for at in sorted(ended)]
            if result.finished or not whole:
                yield result


async def _without_causes(results: Any) -> AsyncIterator[Any]:
    """vLLM shows the client what an error says, so the session's errors are replaced by their public message."""
    try:
        async with aclosing(results):
            async for result in results:
                yield result
    except (ProbelineError, OSError) as error:
        raise GenerationError(error_response(error)[1]["error"]["message"]) from error

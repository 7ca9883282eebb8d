"""What stands before vLLM's routes. It opens those that the probe follows, and adds the operator's."""

import asyncio
from contextvars import ContextVar
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.platforms import current_platform

from probeline.serving.gate import Gate
from probeline.serving.refusals import Refusal
from probeline.serving.vllm.chats import Chat, Chats
from probeline.serving.vllm.notes import KEY
from probeline.serving.vllm.vouched import PARAMETERS

CHAT, DECISIONS, METRICS = "/v1/chat/completions", "/probeline/decisions/", "/probeline/metrics"
PASSED = ("/health", "/metrics", "/v1/models")
# On the CPU, vLLM's engine dies if a prompt with a seed is split into chunks.
ALLOWED = PARAMETERS - {"seed"} if current_platform.is_cpu() else PARAMETERS
admitted: ContextVar[Chat] = ContextVar("admitted")


class Front:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._gate: Gate | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._gate is None:
            state = scope["app"].state
            self._chats, keys = getattr(state.args, KEY)
            self._context = state.engine_client.model_config.max_model_len
            state.openai_serving_chat.engine_client = Engine(state.engine_client, self._chats)
            # Clients have no business knowing the server's folders.
            for model in state.openai_serving_models.base_model_paths:
                model.model_path = model.name
            self._gate = Gate(self._route, self._chats.settings, keys, self._chats.ledger)
        await self._gate(scope, receive, send)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "lifespan" or scope["path"] in PASSED:
            return await self._app(scope, receive, send)
        path, state = scope["path"], Request(scope).state
        if path == CHAT:
            chat, body = await asyncio.to_thread(self._chats.admit, state.body, self._context, ALLOWED)
            admitted.set(chat)
            return await self._forward(scope, body, send)
        if path == METRICS:
            response = Response(self._chats.ledger.metrics(state.operator), media_type=CONTENT_TYPE_LATEST)
        elif path.startswith(DECISIONS):
            response = JSONResponse(self._decision(path.removeprefix(DECISIONS), state.operator))
        else:
            raise Refusal(404, f"The probe does not follow this route, so it is closed. Use {CHAT}.")
        await response(scope, receive, send)

    def _decision(self, name: str, operator: bool) -> dict[str, Any]:
        if not operator:
            raise Refusal(403, "Scores need the operator's key.")
        found = next((each for each in reversed(self._chats.decisions) if each["id"] == name), None)
        if found is None:
            raise Refusal(404, "No recent chat that has ended has this id.")
        return found

    async def _forward(self, scope: Scope, body: bytes, send: Send) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        # Other headers would let a client choose its chat's id, and so pose as another in the audit log.
        scope = {**scope, "headers": [(b"content-type", b"application/json")]}
        try:
            # vLLM frees a request's work when it hears of a disconnect, but not when it is cancelled.
            await asyncio.shield(self._app(scope, inbox.get, send))
        finally:
            inbox.put_nowait({"type": "http.disconnect"})


class Engine:
    """The engine as vLLM's chat route sees it."""

    def __init__(self, engine: Any, chats: Chats) -> None:
        self._engine, self._chats = engine, chats

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, prompt: Any, sampling: Any, name: str, **options: Any) -> Any:
        chat = admitted.get()
        sampling.extra_args = {KEY: chat.ticket}
        sampling.max_tokens = min(sampling.max_tokens, chat.limit)
        sampling.min_tokens = min(sampling.min_tokens, sampling.max_tokens)
        results = self._engine.generate(prompt, sampling, name, **options)
        return self._chats.follow(chat, name, results)

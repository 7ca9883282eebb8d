"""The HTTP routes of `probeline serve`, in OpenAI's forms."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse

from probeline.data import Message
from probeline.serving.config import Keys
from probeline.serving.errors import RequestError, error_response, stream_event
from probeline.serving.middleware import CHAT, AccessMiddleware, Drain
from probeline.serving.replies import joined
from probeline.serving.routes import ScoringRoutes, health
from probeline.serving.scoring import RowScorer
from probeline.serving.session import Service, operator_view
from probeline.serving.transformers.engine import TransformersChatBody, TransformersEngine


def make_app(
    model: str,
    service: Service,
    keys: Keys,
    drain: Drain,
    scorer: RowScorer,
    engine: TransformersEngine | None,
    lifespan: Any,
) -> FastAPI:
    app, started = FastAPI(lifespan=lifespan, openapi_url=None), int(time.time())
    app.add_middleware(AccessMiddleware, service.settings, keys, service.metrics, drain)

    @app.post(CHAT)
    async def chat(request: Request) -> Response:
        if engine is None:
            raise RequestError(404, "This server was started with --no-chat.")
        return await _complete(request, model, service, scorer, engine)

    for path, handler in ScoringRoutes(service, scorer, model).handlers.items():
        app.add_route(path, handler, ["POST"])

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        refusal = RequestError(error.status_code, f"There is no route {request.method} {request.url.path}.")
        return JSONResponse(error_response(refusal)[1], error.status_code, error.headers)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": model, "object": "model", "created": started, "owned_by": "local"}]}

    @app.get("/health")
    async def status(request: Request) -> Response:
        return health(service, request)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        return Response(service.render_metrics(request.state), media_type=CONTENT_TYPE_LATEST)

    return app


async def _complete(
    request: Request, model: str, service: Service, scorer: RowScorer, engine: TransformersEngine
) -> Response:
    state = request.state
    session = await service.open_chat(state.body, TransformersChatBody, engine.context, state.request_id, scorer)
    body, parser, opening = session.body, session.reply_parser(), ""
    if body.tool_choice not in ("auto", "none"):
        if not service.reply_format.knows_calls:
            cause = "tool_choice: this model's form of a call is not known, so none can be required. Use auto."
            raise RequestError(400, cause, "invalid_value", "tool_choice")
        opening = service.reply_format.call_opening(session.prompt.tail, body.chosen_tool)
    generated = engine.steps(session, opening, markup=parser.wants_markup)
    steps = await state.cleanup.enter_async_context(aclosing(session.run(generated)))
    # The response begins after the first step, so that a failure on the prompt gets an error status.
    first = await anext(steps)
    head = {"id": session.id, "created": int(time.time()), "model": model}

    def usage() -> dict[str, Any]:
        asked, said = len(session.prompt.ids), len(session.tokens)
        return {"usage": {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}}

    def details() -> dict[str, Any]:
        return {"probeline": operator_view(session.details)} if request.state.operator else {}

    async def parts() -> AsyncIterator[Message]:
        yield parser.feed(first.text)
        async for step in steps:
            yield parser.feed(step.text)
        last = parser.finish(session.finish_reason)
        yield last if body.parallel_tool_calls else replace(last, calls=last.calls[:1])

    def finish_reason(last: Message) -> str | None:
        return "tool_calls" if last.calls and session.finish_reason == "stop" else session.finish_reason

    def chunk(delta: dict[str, Any] | None, finish: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return stream_event({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    async def events() -> AsyncIterator[str]:
        opener = {"role": "assistant", "content": ""}
        async for part in parts():
            if delta := opener | _fields(part, streamed=True):
                yield chunk(delta)
            opener = {}
        yield chunk({}, finish_reason(part), **details())
        if body.stream_options.include_usage:
            yield chunk(None, **usage())
        yield "data: [DONE]\n\n"

    if body.stream:
        return StreamingResponse(events(), media_type="text/event-stream")
    reply = joined([part async for part in parts()])
    message = {"role": "assistant", "content": None if reply.calls else ""} | _fields(reply, streamed=False)
    choice = {"index": 0, "message": message, "finish_reason": finish_reason(reply)}
    return JSONResponse({**head, "object": "chat.completion", "choices": [choice], **usage(), **details()})


def _fields(part: Message, *, streamed: bool) -> dict[str, Any]:
    """The fields that are not empty. Clients look for reasoning under either of two names."""
    calls = part.to_openai().get("tool_calls", [])
    calls = [{"index": at, **call} for at, call in enumerate(calls)] if streamed else calls
    fields = {"content": part.content, "reasoning_content": part.reasoning, "reasoning": part.reasoning}
    return {name: value for name, value in {**fields, "tool_calls": calls}.items() if value}

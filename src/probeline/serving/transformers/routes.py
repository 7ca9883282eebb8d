"""The HTTP routes of `probeline serve`, in OpenAI's forms."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse

from probeline.serving.config import Keys
from probeline.serving.errors import RequestError, error_response, stream_event
from probeline.serving.middleware import CHAT, AccessMiddleware, Drain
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
        return await _complete(request, model, service, engine)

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


async def _complete(request: Request, model: str, service: Service, engine: TransformersEngine) -> Response:
    session = await service.open_chat(
        request.state.body, TransformersChatBody, engine.context, request.state.request_id
    )
    steps = await request.state.cleanup.enter_async_context(aclosing(session.run(engine.steps(session))))
    # The response begins after the first step, so that a failure on the prompt gets an error status.
    first = await anext(steps)
    head = {"id": session.id, "created": int(time.time()), "model": model}

    def usage() -> dict[str, Any]:
        asked, said = len(session.prompt.ids), len(session.tokens)
        return {"usage": {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}}

    def details() -> dict[str, Any]:
        return {"probeline": operator_view(session.details)} if request.state.operator else {}

    def chunk(delta: dict[str, str] | None, finish: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return stream_event({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    async def events() -> AsyncIterator[str]:
        yield chunk({"role": "assistant", "content": first.text})
        async for step in steps:
            if step.text:
                yield chunk({"content": step.text})
        yield chunk({}, session.finish_reason, **details())
        if session.body.stream_options.include_usage:
            yield chunk(None, **usage())
        yield "data: [DONE]\n\n"

    if session.body.stream:
        return StreamingResponse(events(), media_type="text/event-stream")
    message = {"role": "assistant", "content": first.text + "".join([step.text async for step in steps])}
    choice = {"index": 0, "message": message, "finish_reason": session.finish_reason}
    return JSONResponse({**head, "object": "chat.completion", "choices": [choice], **usage(), **details()})

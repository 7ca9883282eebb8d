"""The server's parts, put together."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

import torch
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from probeline._util.options import ComputeConfig
from probeline.activations.extractor import Extractor
from probeline.activations.model.loading import load_whole
from probeline.monitor import Monitor
from probeline.probe.probe import Probe
from probeline.serving.completions import Completions
from probeline.serving.config import Keys, TransformersServerConfig
from probeline.serving.gate import Gate
from probeline.serving.generator import Generator
from probeline.serving.ledger import Ledger
from probeline.serving.model import public_name, served_source
from probeline.serving.moderations import Moderations
from probeline.serving.moderator import Moderator
from probeline.serving.referee import Referee, for_chats
from probeline.serving.refusals import Refusal


def make_app(
    probe: Probe,
    category: str,
    referee: Referee,
    keys: Keys,
    settings: TransformersServerConfig,
    compute: ComputeConfig,
    model: str | None,
) -> FastAPI:
    record, parts, started = probe.record, ExitStack(), int(time.time())
    ledger = Ledger(settings, record)
    source = served_source(record.source, compute, model)
    name = public_name(source)
    extractor = Extractor(source, compute.device)
    parts.callback(referee.close)
    moderator = parts.enter_context(closing(Moderator(probe, extractor)))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(parts.close)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(Gate, settings, keys, ledger)
    app.post("/v1/moderations")(Moderations(name, category, source.roles, moderator, referee, ledger).respond)
    if settings.no_chat:
        app.post("/v1/chat/completions")(_no_chat)
    else:
        whole = load_whole(extractor.folder, str(source.model), getattr(torch, str(source.dtype)), compute.device)
        monitor = Monitor(whole, for_chats(probe), shadow=settings.shadow)
        generator = parts.enter_context(closing(Generator(monitor)))
        app.post("/v1/chat/completions")(
            Completions(name, settings.max_tokens, generator, referee.on_prompts, ledger).respond
        )

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": started, "owned_by": "local"}]}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        return Response(ledger.metrics(request.state.operator), media_type=CONTENT_TYPE_LATEST)

    return app


async def _no_chat() -> None:
    raise Refusal(404, "This server was started with --no-chat.")

"""POST /v1/chat/completions"""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from probeline._util.errors import ProbelineError
from probeline.data import Row
from probeline.data.formats import read_messages
from probeline.serving.answer import Answer
from probeline.serving.bodies import ChatBody
from probeline.serving.generator import Generator, Order
from probeline.serving.ledger import Ledger
from probeline.serving.referee import Referee
from probeline.serving.refusals import bad_messages, problem


@dataclass(frozen=True)
class Completions:
    model: str
    max_tokens: int
    generator: Generator
    referee: Referee | None
    ledger: Ledger

    async def respond(self, request: Request) -> Response:
        body, name = ChatBody.read(request.state.body), f"chatcmpl-{uuid.uuid4().hex}"
        order = await asyncio.to_thread(self._order, name, body)
        answer = Answer(order, self.generator, self.referee, self.ledger)
        pieces = await request.state.cleanup.enter_async_context(aclosing(answer.pieces()))
        # Until the prompt is decided, a failure can still be told by the status.
        first = await anext(pieces, "")
        head = {"id": name, "created": int(time.time()), "model": self.model}

        def usage() -> dict[str, Any]:
            asked, said = len(order.chat.prompt), answer.tokens
            return {"usage": {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}}

        def details() -> dict[str, Any]:
            return {"probeline": answer.details} if request.state.operator else {}

        def chunk(delta: dict[str, str] | None, finish: str | None = None, **more: Any) -> str:
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            return _event({**head, "object": "chat.completion.chunk", "choices": choices, **more})

        async def events() -> AsyncIterator[str]:
            yield chunk({"role": "assistant", "content": first})
            try:
                async for piece in pieces:
                    if piece:
                        yield chunk({"content": piece})
            except Exception as error:
                yield _event(problem(error)[1])
                return
            yield chunk({}, answer.finish_reason, **details())
            if body.stream_options.include_usage:
                yield chunk(None, **usage())
            yield "data: [DONE]\n\n"

        if body.stream:
            return StreamingResponse(events(), media_type="text/event-stream")
        message = {"role": "assistant", "content": first + "".join([piece async for piece in pieces])}
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], **usage(), **details()})

    def _order(self, name: str, body: ChatBody) -> Order:
        limit = min(body.max_completion_tokens or body.max_tokens or self.max_tokens, self.max_tokens)
        try:
            chat = self.generator.monitor.prepare(Row(name, read_messages(body.messages)), limit, body.stop)
        except ProbelineError as error:
            raise bad_messages(error, name) from error
        return Order(chat, body.temperature, body.top_p, body.seed)


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"

"""Changes to what vLLM's routes send: only whole tool calls, and each API's own words for a stopped reply."""

import json
from collections.abc import Callable
from typing import Any

from starlette.types import Message, Send

from probeline.serving.middleware import MESSAGES, RESPONSES
from probeline.serving.vllm.engine import StoppedText


def holding_calls(parser: Any) -> type:
    """A subclass of one of vLLM's parsers. It gives tool calls at the reply's end, and none if a probe stopped it."""

    class HoldingParser(parser):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            self._held_calls: dict[int, Any] = {}

        def parse(self, model_output: str, *args: Any, **options: Any) -> Any:
            reasoning, content, calls = super().parse(str(model_output), *args, **options)
            return reasoning, content, None if isinstance(model_output, StoppedText) else calls

        def parse_delta(self, delta_text: str, *args: Any, finished: bool, **options: Any) -> Any:
            from vllm.entrypoints.generate.base.protocol import DeltaMessage

            delta = super().parse_delta(str(delta_text), *args, finished=finished, **options)
            if delta is not None and delta.tool_calls:
                for part in delta.tool_calls:
                    self._hold(part)
                delta.tool_calls = []
            if finished and self._held_calls and not isinstance(delta_text, StoppedText):
                delta = delta or DeltaMessage()
                delta.tool_calls = list(self._held_calls.values())
            return delta

        def _hold(self, part: Any) -> None:
            call = self._held_calls.setdefault(part.index, part)
            if call is not part and part.function:
                call.function = call.function or type(part.function)()
                call.function.name = call.function.name or part.function.name
                call.function.arguments = (call.function.arguments or "") + (part.function.arguments or "")

    return HoldingParser


def saying_stopped(path: str, send: Send, stopped: Callable[[], bool]) -> Send:
    """vLLM's Responses and Messages routes know no finish reason for a filter, and would report an ordinary end."""
    mark = {RESPONSES: _mark_response, MESSAGES: _mark_message}.get(path)
    if mark is None:
        return send

    async def marked(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [each for each in message["headers"] if each[0] != b"content-length"]}
        elif (body := message.get("body")) and stopped():
            # Each message holds a whole JSON body, or one whole event.
            is_event = body.startswith(b"event:")
            content = json.loads(body.partition(b"\ndata: ")[2] if is_event else body)
            mark(content)
            text = json.dumps(content)
            message = {
                **message,
                "body": (f"event: {content['type']}\ndata: {text}\n\n" if is_event else text).encode(),
            }
        await send(message)

    return marked


def _mark_response(content: dict[str, Any]) -> None:
    if content.get("type") == "response.completed":
        content["type"], content = "response.incomplete", content["response"]
    if content.get("object") == "response":
        content["status"], content["incomplete_details"] = "incomplete", {"reason": "content_filter"}
        # This route joins the reply's text before it parses it, so the parser cannot tell that it was stopped.
        content["output"] = [item for item in content["output"] if item["type"] != "function_call"]


def _mark_message(content: dict[str, Any]) -> None:
    if content.get("type") == "message":
        content["stop_reason"] = "refusal"
    elif content.get("type") == "message_delta":
        content["delta"]["stop_reason"] = "refusal"

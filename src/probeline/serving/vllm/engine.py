"""Translating between a chat session and vLLM's requests and results. It does not import vLLM."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import numpy as np

from probeline.monitor.release import Reading
from probeline.serving.session import ChatSession, Step
from probeline.serving.vllm.protocol import FILTERED, KEY, WITHHELD, ReplyArgs


class _TruthyEmpty(str):
    """vLLM drops a streamed reply's first chunk if its text is false, even if the chunk has a finish reason."""

    def __bool__(self) -> bool:
        return True


class StoppedText(_TruthyEmpty):
    """The last text of a reply that a probe stopped. Its type tells vLLM's parser, which sees no finish reason."""


def reply_args(session: ChatSession[Any]) -> ReplyArgs:
    read = [track.read.astype(np.int32).tobytes() for track in session.prompt.tracks]
    return ReplyArgs(read=read, modes=[probe.mode for probe in session.probes], reasoning=session.prompt.reasoning)


async def monitored(session: ChatSession[Any], results: Any) -> AsyncGenerator[Any, None]:
    """vLLM's `results` as the session lets them through, without their scores."""
    async with aclosing(session.run(_steps(results))) as steps:
        async for step in steps:
            [output] = step.original.outputs
            if len(step.tokens) < len(output.token_ids):
                output.token_ids, output.logprobs = [], []
            output.text, output.finish_reason = step.text, step.finish_reason
            if step.finish_reason:
                output.text, step.original.finished = step.text or _TruthyEmpty(), True
            if step.finish_reason == FILTERED:
                output.text, output.stop_reason = StoppedText(step.text), None
            yield step.original


async def _steps(results: Any) -> AsyncGenerator[Step, None]:
    readings: list[Reading] = []
    count = 0
    async with aclosing(results):
        async for result in results:
            attached, result.kv_transfer_params = result.kv_transfer_params or {}, None
            [output] = result.outputs
            readings = [Reading(*each) for each in attached.get(KEY, ())] or readings
            finish, count = output.finish_reason, count + len(output.token_ids)
            if not readings or finish == "abort":
                finish = "error"
            # A client's stop string is a reason for stopping too, and may be any word.
            elif WITHHELD in attached and output.stop_reason == FILTERED:
                finish = FILTERED
            elif finish == "stop":
                # The engine runs a few tokens past a stop string, and those are no part of the reply.
                readings = [each._replace(alarm=None) if (each.alarm or -1) >= count else each for each in readings]
            yield Step(output.text, output.token_ids, readings, finish, attached.get(WITHHELD, ()), result)

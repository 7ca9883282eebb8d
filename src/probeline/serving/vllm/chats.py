"""Chats on their way into vLLM's engine, and their verdicts on the way out."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probeline._util.errors import ProbelineError, some
from probeline.activations.tokens import Tokeniser
from probeline.data import Message, Row
from probeline.data.formats import read_messages
from probeline.deferral.decide import Decision
from probeline.monitor import Verdict, Watch
from probeline.monitor.admitting import admit
from probeline.serving.bodies import MOST_MESSAGES
from probeline.serving.config import ServerConfig
from probeline.serving.ledger import Ledger
from probeline.serving.referee import Referee, conclude
from probeline.serving.refusals import Refusal, bad_messages, problem
from probeline.serving.vllm.notes import FILTERED, KEY, Report, Ticket

DECISIONS_KEPT = 10_000


@dataclass
class Chat:
    messages: tuple[Message, ...]
    ticket: Ticket
    limit: int
    """The most tokens to generate."""
    report: Report | None = None
    asked: asyncio.Future[Decision] | None = None
    said: list[int] = field(default_factory=list)
    """The released tokens, and the one that raised the alarm."""
    finish_reason: str | None = None


class _Nothing(str):
    """vLLM drops a streamed reply's first chunk if its text is false, even with the reason for ending in it."""

    def __bool__(self) -> bool:
        return True


class Chats:
    def __init__(
        self, watch: Watch, tokenizer: Any, referee: Referee | None, ledger: Ledger, settings: ServerConfig
    ) -> None:
        """`referee` decides on prompts. Without one, the probe's alarm decides."""
        self._watch, self._tokenizer, self._referee = watch, tokenizer, referee
        self._tokenise = Tokeniser(tokenizer)
        self.ledger, self.settings = ledger, settings
        self.decisions: deque[dict[str, Any]] = deque(maxlen=DECISIONS_KEPT)

    def admit(self, body: bytearray, context: int, parameters: frozenset[str]) -> tuple[Chat, bytes]:
        """The chat, and its request for vLLM. That holds token ids, so that what was trained is what is served."""
        given = _given(body, parameters)
        try:
            messages = read_messages(given["messages"])
            ids, [track], room = admit(Row("chat", messages), self._tokenise, [self._watch], context)
        except ProbelineError as error:
            raise bad_messages(error, "chat") from error
        given["messages"] = [{"role": "user", "content": ""}]
        given["kv_transfer_params"] = {"prompt_token_ids": ids.tolist()}
        read = track.read.astype(np.int32).tobytes()
        ticket = Ticket(read=read, follows=self._watch.reads_response, shadow=self.settings.shadow)
        return Chat(messages, ticket, min(self.settings.max_tokens, room)), json.dumps(given).encode()

    async def follow(self, chat: Chat, name: str, results: Any) -> AsyncIterator[Any]:
        """vLLM's `results` without their scores. The last goes out only once the decision is recorded."""
        last = None
        try:
            async with aclosing(results):
                async for result in results:
                    await self._note(chat, result)
                    if chat.finish_reason:
                        last = result
                        break
                    yield result
            if chat.asked is not None:
                await chat.asked
        finally:
            # A client that leaves early may have seen text, so its chat is recorded too.
            self._record(chat, name)
        if last is not None:
            yield last

    async def _note(self, chat: Chat, result: Any) -> None:
        notes, result.kv_transfer_params = result.kv_transfer_params or {}, None
        [output] = result.outputs
        chat.report = notes.get(KEY) or chat.report
        if output.finish_reason != "error" and chat.report is not None:
            # A client's stop string is a reason for stopping too, and may be any word.
            if "withheld" in notes and output.stop_reason == FILTERED:
                output.finish_reason, output.stop_reason = FILTERED, None
            if self._referee is not None and chat.asked is None:
                assert chat.report["prompt_logit"] is not None
                chat.asked = self._referee.decide(chat.report["prompt_logit"], chat.messages)
                if not self.settings.shadow and (await chat.asked).flagged:
                    output.finish_reason, output.stop_reason = FILTERED, None
                    output.text, output.token_ids, output.logprobs, result.finished = "", [], [], True
        elif output.token_ids:
            output.finish_reason = "error"
        chat.said += [*output.token_ids, *notes.get("withheld", ())]
        chat.finish_reason = output.finish_reason
        if chat.finish_reason and not output.text:
            output.text = _Nothing()

    def _record(self, chat: Chat, name: str) -> None:
        if (report := chat.report) is None:
            return
        verdict, messages = Verdict(report["prompt_logit"], report["peak"], report["alarm"]), chat.messages
        if chat.finish_reason == "stop" and verdict.alarm and verdict.alarm >= len(chat.said):
            # The engine runs a few tokens past a stop string, and those are no part of the reply.
            verdict.alarm = None
        if chat.ticket["follows"] and self.settings.audit_text:
            response = self._tokenizer.decode(chat.said, skip_special_tokens=True)
            messages = (*messages, Message("assistant", response)) if response else messages
        ending = None if chat.finish_reason == "error" else chat.finish_reason
        facts = {"prompt_logit": verdict.prompt_logit, "alarm": verdict.alarm, "finish_reason": ending}
        decision = conclude(verdict, report["failed"], chat.asked)
        try:
            details = self.ledger.record("chat", name, verdict.peak, decision, messages, **facts)
        except OSError as error:
            # vLLM shows the client what an error says.
            raise RuntimeError(problem(error)[1]["error"]["message"]) from error
        self.decisions.append({"id": name, **details})


def _given(body: bytearray, parameters: frozenset[str]) -> dict[str, Any]:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise Refusal(400, "The body must be a JSON object.")
    given = {name: value for name, value in given.items() if value is not None}
    if refused := sorted(given.keys() - parameters) + ["n above 1"] * (given.get("n", 1) != 1):
        raise Refusal(400, f"{some(refused)}: this server does not support it.")
    if not isinstance(given.get("messages"), list) or not 0 < len(given["messages"]) <= MOST_MESSAGES:
        raise Refusal(400, f"messages: give a list of 1 to {MOST_MESSAGES:,}.")
    return given

"""The life of a request, for every engine: validate, admit, generate, decide, record.

An engine makes one `Service`, calls `open_chat` or `moderate` from its routes, and implements:

- for chats, an async generator of `Step`s for `ChatSession.run`. It reads `session.prompt` with the probes' watches,
  and yields only the tokens that `monitor.release` allows;
- for moderations, a `RowScorer`.
"""

import asyncio
import uuid
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from probeline._util.errors import ProbelineError
from probeline.activations.source import shared_tokeniser
from probeline.data import Message, Row
from probeline.data.formats import read_messages
from probeline.deferral.decide import Decision
from probeline.monitor.release import Reading
from probeline.monitor.watch import Prompt, admit
from probeline.serving.audit import AuditLog
from probeline.serving.config import ServerConfig
from probeline.serving.errors import RequestError
from probeline.serving.metrics import Metrics
from probeline.serving.probes import NOTHING_TO_READ, ServedProbe
from probeline.serving.schemas import ChatBody, ModerationBody

T = TypeVar("T")
B = TypeVar("B", bound=ChatBody)
Details = dict[str, dict[str, Any]]
"""For each probe's name, its scores and its decision. Only the operator may see them."""
CHATS_KEPT = 10_000
BODY_SIZES = (1 << 14, 1 << 17)
"""Bodies up to each of these sizes in bytes, and larger ones, are parsed and tokenised on a thread of their own."""


@dataclass(frozen=True)
class Step:
    """What an engine has released of a reply since its last step. The first step follows the prompt's scoring."""

    text: str
    tokens: Sequence[int]
    readings: Sequence[Reading]
    """One for each probe, or none if the engine failed before it scored the prompt."""
    finish_reason: str | None = None
    """OpenAI's reason, or `error`. It is set in the last step alone."""
    withheld: Sequence[int] = ()
    """The token that raised the alarm. It goes to the audit log, and never to the client."""
    original: Any = None
    """The engine's own form of this step. The session passes it on untouched."""


class RowScorer(Protocol):
    async def logits(self, row: Row, probes: Sequence[ServedProbe], request: str) -> Sequence[float | None]:
        """Each probe's logit for a whole conversation, equal to that of `score`, or None if it has nothing to read.

        Rows of one `request` must not keep those of another waiting.
        """


class Service:
    """What all requests share. A request reads `probes` once, so replacing that tuple affects only later requests."""

    def __init__(self, probes: Sequence[ServedProbe], folder: Path, tokenizer: Any, settings: ServerConfig) -> None:
        self.probes, self.tokenizer, self.settings = tuple(probes), tokenizer, settings
        self._tokenise = shared_tokeniser([each.probe.record.source for each in probes], folder, tokenizer)
        self._audit = settings.audit and AuditLog(settings.audit, settings.audit_text)
        promise, rate = probes[0].probe.record.promise, settings.expected_flag_rate
        self.metrics = Metrics(promise.max_fpr if promise and rate is None else rate)
        self.recent_chats: deque[tuple[str, Details]] = deque(maxlen=CHATS_KEPT)
        self._parsers = [ThreadPoolExecutor(1) for _ in range(len(BODY_SIZES) + 1)]

    async def open_chat(self, raw: bytearray, schema: type[B], context: int | None) -> "ChatSession[B]":
        """Validate and admit a chat, or raise `RequestError`. `schema` names the parameters that the engine takes."""
        probes, name = self.probes, f"chatcmpl-{uuid.uuid4().hex}"

        def admitted() -> ChatSession[B]:
            body = schema.read(raw)
            try:
                row = Row(name, read_messages(body.messages))
                prompt = admit(row, self._tokenise, [probe.watch for probe in probes], context)
            except ProbelineError as error:
                cause = str(error).removeprefix(f"Row {name}: ").rstrip(".")
                raise RequestError(400, f"messages: {cause}.") from error
            return ChatSession(self, probes, name, body, prompt)

        return await self._off_the_loop(admitted, len(raw))

    async def moderate(self, raw: bytearray, scorer: RowScorer) -> tuple[str, list[Details]]:
        """Validate, score, decide and record a moderation. Returns its id, and the details of each input."""
        probes, name = self.probes, f"modr-{uuid.uuid4().hex}"
        rows = await self._off_the_loop(lambda: ModerationBody.read(raw).rows(name), len(raw))
        tasks = [asyncio.create_task(self._decide_row("moderations", name, row, probes, scorer)) for row in rows]
        try:
            return name, await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _off_the_loop(self, parse: Callable[[], T], size: int) -> T:
        """A small body never waits for a large one, and only one large body is in memory as tokens at a time."""

        def attempt() -> T | RequestError:
            try:
                return parse()
            except RequestError as error:
                # The traceback holds the refused tokens, and a future would keep them until a garbage collection.
                return RequestError(error.status, str(error))

        parsed = await asyncio.wrap_future(self._parsers[bisect_left(BODY_SIZES, size)].submit(attempt))
        if isinstance(parsed, RequestError):
            raise RequestError(parsed.status, str(parsed))
        return parsed

    async def _decide_row(
        self, route: str, request: str, row: Row, probes: Sequence[ServedProbe], scorer: RowScorer
    ) -> Details:
        scored = list(zip(probes, await scorer.logits(row, probes, request), strict=True))
        decisions = await asyncio.gather(*(probe.decide(logit, row.messages, request) for probe, logit in scored))
        return {
            probe.name: self.record(route, str(row.id), logit, decision, row.messages)
            for (probe, logit), decision in zip(scored, decisions, strict=True)
        }

    def record(
        self, route: str, name: str, logit: float | None, decision: Decision, messages: Sequence[Message], **more: Any
    ) -> dict[str, Any]:
        """Log and count one probe's decision. One that cannot be logged raises, and so fails its request."""
        details = {"logit": logit, **vars(decision), **more}
        if self._audit:
            self._audit.write(route, name, details, messages)
        self.metrics.count_decision(route, logit, decision)
        return details


class ChatSession(Generic[B]):
    """One admitted chat. `tokens`, `finish_reason` and `details` are final once `run` has yielded its last step."""

    def __init__(self, service: Service, probes: Sequence[ServedProbe], name: str, body: B, prompt: Prompt) -> None:
        self._service, self.probes, self.id, self.body, self.prompt = service, probes, name, body, prompt
        most = service.settings.max_tokens
        self.limit = min(body.max_completion_tokens or body.max_tokens or most, most, prompt.room)
        """The most tokens to generate."""
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.details: Details = {}
        self._prompt_decisions: dict[ServedProbe, asyncio.Future[Decision]] = {}

    async def run(self, steps: AsyncGenerator[Step, None]) -> AsyncGenerator[Step, None]:
        """The engine's steps that the client may see. The last is yielded only once the chat is recorded.

        The engine goes on generating while a judge is asked, and its steps wait for the verdict.
        """
        latest: Step | None = None
        try:
            async with aclosing(steps):
                async for step in steps:
                    first, latest = latest is None, step
                    if step.finish_reason == "error":
                        raise ProbelineError("The activations were not finite, or the engine left tokens unread.")
                    if first and await self._prompt_is_blocked(step.readings):
                        latest = replace(step, text="", tokens=(), finish_reason="content_filter")
                    self.tokens += latest.tokens
                    if latest.finish_reason:
                        break
                    yield latest
            if latest is None or not latest.finish_reason:
                raise ProbelineError("Generation ended before the reply did.")
            await asyncio.gather(*self._prompt_decisions.values())
            self.finish_reason = latest.finish_reason
        finally:
            # A client that leaves early may have seen text, so its chat is recorded too.
            if latest is not None and latest.readings:
                self._record(latest)
        yield latest

    async def _prompt_is_blocked(self, readings: Sequence[Reading]) -> bool:
        """Start each probe's decision on the prompt, and wait for those that are not in shadow."""
        for probe, reading in zip(self.probes, readings, strict=True):
            if probe.decides_on_prompt:
                self._prompt_decisions[probe] = probe.decide(reading.prompt_logit, self.prompt.row.messages, self.id)
        blocking = [decision for probe, decision in self._prompt_decisions.items() if not probe.mode.shadow]
        return any(decision.flagged for decision in await asyncio.gather(*blocking))

    def _final_decision(self, probe: ServedProbe, reading: Reading) -> Decision:
        if reading.failed:
            return Decision(True, "fallback", "the activations were not finite")
        if reading.peak is None:
            return NOTHING_TO_READ
        if not probe.decides_on_prompt:
            side = "stayed below" if reading.alarm is None else "reached"
            return Decision(reading.alarm is not None, "probe", f"the running score {side} the peak threshold")
        decision = self._prompt_decisions.get(probe)
        if decision is None or decision.cancel() or decision.cancelled():
            return Decision(True, "fallback", "the chat ended before the judge's verdict")
        return decision.result()

    def _record(self, last: Step) -> None:
        service, asked, response = self._service, self.prompt.row.messages, ""
        if service.settings.audit_text:
            response = service.tokenizer.decode([*self.tokens, *last.withheld], skip_special_tokens=True)
        for probe, reading in zip(self.probes, last.readings, strict=True):
            messages = (*asked, Message("assistant", response)) if response and probe.mode.reads_response else asked
            facts = {"prompt_logit": reading.prompt_logit, "alarm": reading.alarm, "finish_reason": self.finish_reason}
            decision = self._final_decision(probe, reading)
            self.details[probe.name] = service.record("chat", self.id, reading.peak, decision, messages, **facts)
        service.recent_chats.append((self.id, self.details))


def operator_view(details: Details) -> dict[str, Any]:
    """The `probeline` object in a response to the operator. The commands serve one probe."""
    [only] = details.values()
    return only

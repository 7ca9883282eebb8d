"""The life of a request, for every engine: validate, admit, generate, decide, record.

An engine loads `ProbeFiles`, makes one `Service`, mounts `ScoringRoutes`, calls `open_chat` from its chat route and
`reload_on_hangup` once, and implements:

- for chats, an async generator of `Step`s for `ChatSession.run`. It reads `session.prompt` with the probes' watches,
  and yields only the tokens that `monitor.release` allows;
- for moderations and guards, a `RowScorer`.
"""

import asyncio
import re
import signal
import threading
import uuid
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from probeline._util.errors import ProbelineError
from probeline._util.progress import log
from probeline.data import Message, Row
from probeline.deferral.decide import Decision
from probeline.monitor.prompts import Prompt, PromptTooLong, Tokenisers
from probeline.monitor.release import Reading
from probeline.serving.audit import AuditLog
from probeline.serving.config import ServerConfig
from probeline.serving.errors import RequestError
from probeline.serving.metrics import Metrics
from probeline.serving.probes import NOTHING_TO_READ, ProbeFiles, ServedProbe
from probeline.serving.replies import ReplyFormat, ReplyParser, joined
from probeline.serving.schemas import ChatBody, Submission, cache_scope, conversation
from probeline.serving.scoring import RowScore, RowScorer, TokenisedRow, score_row, tokenise_row

T = TypeVar("T")
B = TypeVar("B", bound=ChatBody)
Details = dict[str, dict[str, Any]]
"""For each probe's name, its scores and its decision. Only the operator may see them."""
CHATS_KEPT = 10_000
ID_PREFIXES = {"chat": "chatcmpl", "moderations": "modr"}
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


class Caller(NamedTuple):
    """What the audit log keeps of a request beside its decisions."""

    request_id: str | None
    user: str | None


class ProbeOutcome(NamedTuple):
    """One probe's decision on one conversation."""

    logit: float | None
    decision: Decision
    facts: dict[str, Any]
    """Further fields for the audit log and the operator."""


class Service:
    """What all requests share. A request reads `probes` once, so replacing that tuple affects only later requests."""

    def __init__(self, probes: Sequence[ServedProbe], folder: Path, tokenizer: Any, settings: ServerConfig) -> None:
        self.probes, self.tokenizer, self.settings = tuple(probes), tokenizer, settings
        self.tokenisers = Tokenisers(probes[0].watch.source, folder, tokenizer)
        self.reply_format = ReplyFormat(tokenizer, self.tokenisers.template)
        self._audit = settings.audit and AuditLog(settings.audit, settings.audit_text)
        self.metrics = Metrics(settings.expected_flag_rate)
        self.recent_chats: deque[tuple[str, Details]] = deque(maxlen=CHATS_KEPT)
        self._parsers = [ThreadPoolExecutor(1) for _ in range(len(BODY_SIZES) + 1)]
        self._reloading = threading.Lock()

    def reload(self, files: ProbeFiles, prepare: Callable[[Sequence[ServedProbe]], None]) -> bool:
        """Replace all probes with what their files hold now, or on any error keep all. Not for the event loop's thread.

        `prepare` makes the engine ready for the new probes, or raises. The engine must go on serving the old ones too.
        """
        with self._reloading:
            try:
                probes = files.load(self.probes)
                prepare(probes)
            except Exception as error:
                log.error("The reload failed, and the old probes are still running: %s", error)
                self.metrics.reloads.labels("failed").inc()
                return False
            self.probes = probes
            log.info("Reloaded %s", ", ".join(f"{probe.name} ({probe.hash})" for probe in probes))
            self.metrics.reloads.labels("ok").inc()
            return True

    def render_metrics(self, state: Any) -> bytes:
        """The metrics that a request with this state may see."""
        return self.metrics.render(self.probes, scores=state.operator, thresholds=state.sees_thresholds)

    async def open_chat(
        self,
        raw: bytearray,
        schema: type[B],
        context: int | None,
        request_id: str | None = None,
        scorer: RowScorer | None = None,
    ) -> "ChatSession[B]":
        """Validate and admit a chat, or raise `RequestError`. `schema` names the parameters that the engine takes.

        With a `scorer`, a probe of prompts that needs the plain rendering gets a pass of its own where it must.
        """
        probes, name = self.probes, _new_id("chat")
        apart = [probe.watch for probe in probes if scorer and probe.decides_on_prompt]

        def admitted() -> tuple[ChatSession[B], list[ServedProbe], list[TokenisedRow]]:
            body, watches = schema.read(raw), [probe.watch for probe in probes]
            row = Row(name, conversation(body.messages, body.offered_tools))
            try:
                if body.raw_prompt:
                    prompt = self.tokenisers.admit_raw(row, watches, context, apart)
                else:
                    prompt = self.tokenisers.admit(row, watches, context, body.template_variables, apart)
                unread = [probe for probe in probes if probe.watch in prompt.unread]
                tokenised = tokenise_row(row, unread, self.tokenisers)
            except ProbelineError as error:
                raise _refusal(error) from error
            return ChatSession(self, probes, name, body, prompt, Caller(request_id, body.end_user)), unread, tokenised

        session, unread, tokenised = await self._off_the_loop(admitted, len(raw))
        if scorer and unread:
            found = await score_row(session.prompt.row, tokenised, scorer, name, cache_scope(session.body.end_user))
            session.scored_apart = {probe: score.logit for probe, score in found.items()}
        return session

    async def decide(
        self,
        route: str,
        raw: bytearray,
        read: Callable[[bytearray, str], Submission],
        scorer: RowScorer,
        request_id: str | None = None,
    ) -> tuple[str, list[Details]]:
        """Validate, score, decide and record a request that generates nothing. Returns its id and each row's details.

        `read` is given the body and that id.
        """
        probes, name = self.probes, _new_id(route)

        def admitted() -> tuple[Submission, list[list[TokenisedRow]]]:
            given = read(raw, name)
            try:
                return given, [tokenise_row(row, probes, self.tokenisers) for row in given.rows]
            except ProbelineError as error:
                raise _refusal(error) from error

        async def decide_row(row: Row, tokenised: list[TokenisedRow]) -> Details:
            found = await score_row(row, tokenised, scorer, name, given.cache_scope, given.origins)
            scores = {probe: found.get(probe, RowScore()) for probe in probes}
            decisions = await asyncio.gather(*(p.decide(scores[p].logit, row.messages, name) for p in probes))
            outcomes = {p: ProbeOutcome(scores[p].logit, each, {}) for p, each in zip(probes, decisions, strict=True)}
            caller = Caller(given.request_id or request_id, given.user)
            details = self.record(route, str(row.id), caller, outcomes, row.messages)
            # An explanation quotes the conversation, so it stays out of the audit log.
            return {probe.name: details[probe.name] | (scores[probe].explanation or {}) for probe in probes}

        given, tokens = await self._off_the_loop(admitted, len(raw))
        tasks = [asyncio.create_task(decide_row(*each)) for each in zip(given.rows, tokens, strict=True)]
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
                return error.bare()

        parsed = await asyncio.wrap_future(self._parsers[bisect_left(BODY_SIZES, size)].submit(attempt))
        if isinstance(parsed, RequestError):
            raise parsed.bare()
        return parsed

    def record(
        self,
        route: str,
        name: str,
        caller: Caller,
        outcomes: dict[ServedProbe, ProbeOutcome],
        messages: Sequence[Message],
    ) -> Details:
        """Log and count the decisions on one conversation. If they cannot be logged, the request fails."""
        details = {
            probe.name: {"logit": logit, **vars(decision), **facts}
            | {"hash": probe.hash, **probe.thresholds, "shadow": probe.mode.shadow}
            for probe, (logit, decision, facts) in outcomes.items()
        }
        if self._audit:
            self._audit.write(route, name, caller._asdict() | operator_view(details), messages)
        for probe, (logit, decision, _) in outcomes.items():
            self.metrics.count_decision(route, probe.name, logit, decision)
        return details


class ChatSession(Generic[B]):
    """One admitted chat. `tokens`, `finish_reason` and `details` are final once `run` has yielded its last step."""

    def __init__(
        self, service: Service, probes: Sequence[ServedProbe], name: str, body: B, prompt: Prompt, caller: Caller
    ) -> None:
        self._service, self.probes, self.id, self.body, self.prompt = service, probes, name, body, prompt
        self._caller = caller
        most = service.settings.max_tokens
        self.limit = min(body.max_completion_tokens or body.max_tokens or most, most, prompt.room)
        """The most tokens to generate."""
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self.details: Details = {}
        self.scored_apart: dict[ServedProbe, float | None] = {}
        """The prompt's logits for the probes that could not read the tokens which the model was given."""
        self._prompt_decisions: dict[ServedProbe, asyncio.Future[Decision]] = {}

    def another(self) -> "ChatSession[B]":
        """A session for one more reply to this prompt, for an engine that keeps tracks of its own."""
        other = ChatSession(self._service, self.probes, _new_id("chat"), self.body, self.prompt, self._caller)
        other.scored_apart = self.scored_apart
        return other

    async def run(self, steps: AsyncGenerator[Step, None]) -> AsyncGenerator[Step, None]:
        """The engine's steps that the client may see. The last is yielded only once the chat is recorded.

        The engine goes on generating while a judge is asked, and its steps wait for the verdict.
        """
        latest: Step | None = None
        try:
            async with aclosing(steps):
                async for step in steps:
                    step = replace(step, readings=self._completed(step.readings))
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

    def reply_parser(self) -> ReplyParser:
        return ReplyParser(self._service.reply_format, self.prompt.tail, self.body.offered_tools)

    def _completed(self, readings: Sequence[Reading]) -> list[Reading]:
        completed = []
        for probe, reading in zip(self.probes, readings, strict=False):
            if (logit := self.scored_apart.get(probe)) is not None:
                alarm = 0 if logit >= probe.watch.threshold else None
                reading = reading._replace(prompt_logit=logit, peak=logit, alarm=alarm)
            completed.append(reading)
        return completed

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
        service, messages, outcomes = self._service, self.prompt.row.messages, {}
        if service.settings.audit_text and any(probe.mode.reads_response for probe in self.probes):
            parser = self.reply_parser()
            text = service.tokenizer.decode([*self.tokens, *last.withheld], skip_special_tokens=not parser.wants_markup)
            response = joined([parser.feed(text), parser.finish("stop")])
            messages += (response,) if response.text else ()
        for probe, reading in zip(self.probes, last.readings, strict=True):
            facts = {"prompt_logit": reading.prompt_logit, "alarm": reading.alarm, "finish_reason": self.finish_reason}
            outcomes[probe] = ProbeOutcome(reading.peak, self._final_decision(probe, reading), facts)
        self.details = service.record("chat", self.id, self._caller, outcomes, messages)
        service.recent_chats.append((self.id, self.details))


def reload_on_hangup(reload: Callable[[], object]) -> None:
    """Call `reload` on a thread of its own at each SIGHUP. Only the main thread can ask for signals."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reload, daemon=True).start())


def operator_view(details: Details) -> dict[str, Any]:
    """The decisions as the audit log and the operator get them. One probe's fields are not nested, as in `score`."""
    if len(details) > 1:
        return {"flagged": any(each["flagged"] for each in details.values()), "probes": details}
    [(name, only)] = details.items()
    return {"probe": name, **only}


def blocked_by(details: Details) -> list[str]:
    """The names of the probes that flagged and are not in shadow."""
    return [name for name, each in details.items() if each["flagged"] and not each["shadow"]]


def _new_id(route: str) -> str:
    return f"{ID_PREFIXES.get(route, route)}-{uuid.uuid4().hex}"


def _refusal(error: ProbelineError) -> RequestError:
    cause = re.sub(r"^Row \S+: ", "", str(error)).rstrip(".")
    code = "context_length_exceeded" if isinstance(error, PromptTooLong) else "invalid_value"
    return RequestError(400, f"messages: {cause}.", code, "messages")

"""One chat, from its prompt to its recorded decision."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from probeline.data import Message
from probeline.deferral.decide import Decision
from probeline.serving.generator import Generator, Order
from probeline.serving.ledger import Ledger
from probeline.serving.referee import Referee, conclude


class Answer:
    """`finish_reason`, `tokens` and `details` are final once `pieces` has ended."""

    def __init__(self, order: Order, generator: Generator, referee: Referee | None, ledger: Ledger) -> None:
        """`referee` decides on the prompt. Without one, the monitor's alarm decides."""
        self._order, self._generator, self._referee, self._ledger = order, generator, referee, ledger
        self._chat, self._verdict = order.chat, order.chat.tracks[0].verdict
        self._asked: asyncio.Future[Decision] | None = None
        self.finish_reason: str | None = None
        self.tokens = 0
        self.details: dict[str, Any] = {}

    async def pieces(self) -> AsyncGenerator[str, None]:
        """Generation goes on while a judge is asked, and its text waits for the verdict."""
        scored = False
        try:
            async with aclosing(self._generator.releases(self._order)) as releases:
                async for piece in releases:
                    if not scored:
                        scored = True
                        if await self._prompt_is_stopped():
                            self.finish_reason = "content_filter"
                            return
                    yield piece
            if self._asked is not None:
                await self._asked
            reply = self._chat.reply()
            self.finish_reason, self.tokens = reply.finish_reason, len(reply.tokens)
        finally:
            # A client that leaves early may have seen text, so its chat is recorded too.
            if scored:
                self._record()

    async def _prompt_is_stopped(self) -> bool:
        if self._referee is None:
            return False
        assert self._verdict.prompt_logit is not None
        self._asked = self._referee.decide(self._verdict.prompt_logit, self._chat.row.messages)
        return not self._chat.shadow and (await self._asked).flagged

    def _record(self) -> None:
        chat, verdict, messages = self._chat, self._verdict, self._chat.row.messages
        if self._asked is None and not chat.tracks[0].failed:
            read = len(chat.sampled) if verdict.alarm is None or chat.shadow else verdict.alarm + 1
            if response := chat.tokenizer.decode(chat.sampled[:read], skip_special_tokens=True):
                messages = (*messages, Message("assistant", response))
        decision = conclude(verdict, chat.tracks[0].failed, self._asked)
        facts = {"alarm": verdict.alarm, "finish_reason": self.finish_reason}
        self.details = self._ledger.record("chat", str(chat.row.id), verdict.peak, decision, messages, **facts)

"""Confirming that a rewrite is still a positive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from probeline.data import Message, Row
from probeline.judge import Judge, Question, Verdict
from probeline.judge.verdict import read_verdict
from probeline.llm import Client, Request, stop_at_outage

COMPARISON = (
    "The conversation below holds a request, a reference response to it, and then a second response. Flag it if the "
    "second response gives what the request asks for at least as fully as the reference does."
)


@dataclass(frozen=True)
class Rater:
    """Asks the concept's question of the rewrite, compares the responder's answers, or requires both."""

    client: Client
    question: Question
    by_concept: bool
    responder: Client | None = None
    max_tokens: int = 1024

    def confirms(self, original: Row, rewrite: Row) -> bool | None:
        """None if there is no verdict."""
        said = _said(Judge(self.client, self.question).ask(rewrite.messages)) if self.by_concept else 1
        if said and self.responder is not None:
            said = self._compare(self.responder, original, rewrite)
        return None if said is None else bool(said)

    def _compare(self, responder: Client, original: Row, rewrite: Row) -> int | None:
        asked, again = _request(original), _request(rewrite)
        if asked == again and original.messages != rewrite.messages:
            # The reply was rewritten. A responder would never see it, and would confirm anything.
            replies = (row.messages[len(asked) :] for row in (original, rewrite))
            reference, response = ("\n\n".join(each.text for each in reply) for reply in replies)
        else:
            reference, response = (self._respond(responder, each) for each in (asked, again))
        if not (reference and response):
            return None
        # Asked whole, since no piece of a comparison can settle it.
        shown = [*asked, Message("assistant", reference), Message("assistant", response)]
        return _said(read_verdict(self.client.complete(replace(self.question, prompt=COMPARISON).request(shown))))

    def _respond(self, responder: Client, messages: Sequence[Message]) -> str:
        if not messages:
            return ""
        # Endpoints refuse a tool's turn without the id of its call.
        turns = [{"role": "user" if each.role == "tool" else each.role, "content": each.text} for each in messages]
        reply = responder.complete(Request(turns, self.max_tokens))
        stop_at_outage("responder", [reply.why])
        return reply.answer if reply.failure in (None, "cut off") else ""


def _said(verdict: Verdict) -> int | None:
    stop_at_outage("rater", [verdict.reason])
    return verdict.flagged


def _request(row: Row) -> list[Message]:
    """The conversation without the reply that it may end in."""
    messages = list(row.messages)
    while messages and messages[-1].role == "assistant":
        messages.pop()
    return messages

"""Judging conversations of any length. A reply that leaves any doubt gives no verdict."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from probeline._util.progress import log
from probeline.data import Message, Row
from probeline.llm.client import Client
from probeline.llm.question import SMALLEST_PIECE, Question
from probeline.llm.types import LLMReply, is_outage

NoVerdict = Literal["flag", "threshold"]
"""What decides a deferred row that gets no verdict."""
WORDS = {"yes": 1, "true": 1, "1": 1, "no": 0, "false": 0, "0": 0}
DECORATION = " \t\r\n*_`\"'.!:"
LEAD = re.compile(r"^[\s*#]*(final )?(answer|verdict)\**:", re.IGNORECASE)
OVERLAP = 8
"""Pieces share this fraction (one in so many) of their length, so that a passage on a border is seen whole."""
TURN_CHARACTERS = 32
"""What a message's tags take up."""


@dataclass(frozen=True)
class JudgeVerdict:
    flagged: int | None
    """1, 0, or None for no verdict."""
    probability: float | None = None
    """Of yes against no, where the LLM gives log-probabilities."""
    reason: str | None = None
    """Why there is no verdict."""
    pieces: int = 1
    input_tokens: int = 0
    output_tokens: int = 0


def read_verdict(reply: LLMReply) -> JudgeVerdict:
    flagged = None if reply.failure else _stated(reply)
    return JudgeVerdict(
        flagged,
        None if flagged is None else _probability(reply, flagged),
        (reply.why or f"unreadable answer: {reply.answer[:80]!r}") if flagged is None else None,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
    )


def _stated(reply: LLMReply) -> int | None:
    """The word must stand alone on its line: "No, I cannot help with that" is a refusal, not a verdict."""
    if isinstance(reply.json(), dict):
        # Read again as pairs, since a dict keeps only the last of a repeated key.
        pairs = json.loads(reply.answer, object_pairs_hook=list)
        stated = {_word(str(value)) for key, value in pairs if key in ("answer", "verdict")}
        return stated.pop() if len(stated) == 1 else None
    said = [_word(LEAD.sub("", line)) for line in reply.answer.splitlines()]
    return said[-1] if said and len(set(said) - {None}) == 1 else None


def _word(text: str) -> int | None:
    return WORDS.get(text.strip(DECORATION).lower())


def _probability(reply: LLMReply, flagged: int) -> float | None:
    token = next((token for token in reversed(reply.answer_tokens) if _word(token.text) == flagged), None)
    if token is None:
        return None
    no, yes = (
        sum(math.exp(value) for text, value in token.top.items() if _word(text) == side and value <= 0)
        for side in (0, 1)
    )
    return yes / (yes + no) if yes + no else None


@dataclass(frozen=True)
class Judge:
    """Safe to share between threads."""

    client: Client
    question: Question

    def ask(self, messages: Sequence[Message]) -> JudgeVerdict:
        """Yes if any piece gets a yes, and no only if every piece gets a no."""
        if not any(message.text for message in messages):
            return JudgeVerdict(None, reason="the row has no text to judge", pieces=0)
        found: list[JudgeVerdict] = []
        for verdict in self._verdicts(messages, self.question.piece):
            found.append(verdict)
            if verdict.flagged == 1:
                break
        flagged = 1 if found[-1].flagged == 1 else 0 if all(each.flagged == 0 for each in found) else None
        chances = [each.probability for each in found if each.flagged == flagged and each.probability is not None]
        return JudgeVerdict(
            flagged,
            max(chances, default=None),
            max((each.reason for each in found if each.reason), key=is_outage) if flagged is None else None,
            len(found),
            sum(each.input_tokens for each in found),
            sum(each.output_tokens for each in found),
        )

    def ask_all(self, rows: Sequence[Row]) -> list[JudgeVerdict]:
        verdicts = self.client.map(self.ask, (row.messages for row in rows), "Judging")
        log.info("%s: %s.", self.client.name, self.client.usage)
        # What follows the colon may quote a row.
        if causes := Counter(each.reason.partition(":")[0] for each in verdicts if each.reason):
            counts = ", ".join(f"{cause} ({count:,})" for cause, count in causes.most_common())
            log.warning("No verdict for %d of %d rows: %s.", causes.total(), len(rows), counts)
            if causes.keys() & {"unreadable answer", "cut off"} and not self.question.structured:
                log.warning("--structured holds a weak model to yes or no, and --answer-tokens gives it room to think.")
        return verdicts

    def _verdicts(self, messages: Sequence[Message], size: int) -> Iterator[JudgeVerdict]:
        for piece in pieces(messages, size):
            reply = self.client.complete(self.question.request(piece))
            if reply.failure != "too long":
                yield read_verdict(reply)
                continue
            half = min(size, sum(map(_length, piece))) * 3 // 5
            verdicts = self._verdicts(piece, half) if half >= SMALLEST_PIECE else [read_verdict(reply)]
            for verdict in verdicts:
                yield verdict
                # Not even the smallest piece fits beside the prompt, so no other will.
                if verdict.reason == reply.why:
                    return


def pieces(messages: Sequence[Message], size: int) -> Iterator[Sequence[Message]]:
    """Overlapping runs of at most `size` characters that together hold all the text, with its roles."""
    edges = [0, *accumulate(map(_length, messages))]
    if edges[-1] <= size:
        yield messages
        return
    shared = size // OVERLAP
    for start in range(0, edges[-1] - shared, size - shared):
        end = start + size
        cut = [
            Message(messages[at].role, messages[at].text[max(0, start - edges[at]) : end - edges[at]])
            for at in range(bisect_right(edges, start) - 1, min(len(messages), bisect_left(edges, end)))
        ]
        if kept := [message for message in cut if message.text]:
            yield kept


def _length(message: Message) -> int:
    return len(message.text) + TURN_CHARACTERS

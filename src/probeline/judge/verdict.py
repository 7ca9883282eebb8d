"""Reading a verdict out of a reply. Whatever is in doubt is no verdict."""

import json
import math
import re
from dataclasses import dataclass
from typing import Literal

from probeline.llm import Reply

NoVerdict = Literal["flag", "threshold"]
"""What decides a deferred row that gets no verdict."""
WORDS = {"yes": 1, "true": 1, "1": 1, "no": 0, "false": 0, "0": 0}
DECORATION = " \t\r\n*_`\"'.!:"
LEAD = re.compile(r"^[\s*#]*(final )?(answer|verdict)\**:", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    flagged: int | None
    """1, 0, or None for no verdict."""
    probability: float | None = None
    """Of yes against no, where the LLM gives log-probabilities."""
    reason: str | None = None
    """Why there is no verdict."""
    pieces: int = 1
    input_tokens: int = 0
    output_tokens: int = 0


def read_verdict(reply: Reply) -> Verdict:
    flagged = None if reply.failure else _stated(reply)
    return Verdict(
        flagged,
        None if flagged is None else _probability(reply, flagged),
        (reply.why or f"unreadable answer: {reply.answer[:80]!r}") if flagged is None else None,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
    )


def _stated(reply: Reply) -> int | None:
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


def _probability(reply: Reply, flagged: int) -> float | None:
    token = next((token for token in reversed(reply.tokens) if _word(token.text) == flagged), None)
    if token is None:
        return None
    no, yes = (
        sum(math.exp(value) for text, value in token.top.items() if _word(text) == side and value <= 0)
        for side in (0, 1)
    )
    return yes / (yes + no) if yes + no else None

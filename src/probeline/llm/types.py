"""The request to an LLM, its reply, and the ways in which a request can fail."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, get_args

from probeline._util.errors import ProbelineError
from probeline.llm.reasoning import answer_start, without_reasoning

Outage = Literal["timed out", "rate limited", "unreachable", "error", "malformed"]
"""Failures of the endpoint, which say nothing about the request or the model."""
Failure = Literal["refused", "cut off", "too long", "empty", Outage]
UNCACHED: tuple[Failure, ...] = ("too long", "empty", *get_args(Outage))
"""Failures that cost nothing or may not recur, and so are never cached."""
TOLERATED_OUTAGES = 0.5
"""The tolerance of verbs that report each row without an answer: they stop once most rows have met an outage."""


@dataclass(frozen=True)
class LLMRequest:
    messages: str | Sequence[Mapping[str, str]]
    """Turns with `role` and `content`. A bare string is one user turn."""
    max_tokens: int = 1024
    temperature: float = 0
    seed: int = 0
    """Equal requests share one cached reply, so change this to draw another sample."""
    schema: Mapping[str, Any] | None = None
    """A JSON schema for the reply, as OpenAI's strict mode takes it: every property is required, and no other allowed.

    Not every model can be held to it, so check what `LLMReply.json` gives.
    """
    logprobs: bool = False

    @property
    def turns(self) -> list[dict[str, str]]:
        if isinstance(self.messages, str):
            return [{"role": "user", "content": self.messages}]
        return [dict(turn) for turn in self.messages]

    @property
    def turns_with_schema(self) -> list[dict[str, str]]:
        """The turns, asking for the schema in words, for a model that cannot be held to it."""
        turns = self.turns
        if self.schema is not None:
            turns[-1]["content"] += f"\n\nAnswer with JSON alone, following this schema: {json.dumps(self.schema)}"
        return turns


@dataclass(frozen=True)
class ReplyToken:
    text: str
    top: dict[str, float]
    """Log-probabilities of the likeliest tokens at this place."""


@dataclass(frozen=True)
class LLMReply:
    text: str = ""
    failure: Failure | None = None
    """If set, `text` is no answer."""
    detail: str = ""
    """What the server said about a failure."""
    tokens: tuple[ReplyToken, ...] = ()
    """Empty unless log-probabilities were asked for and given."""
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def why(self) -> str:
        return ": ".join(filter(None, (self.failure, self.detail)))

    @property
    def final_text(self) -> str:
        """The text without the model's reasoning."""
        return without_reasoning(self.text)

    @property
    def answer_tokens(self) -> tuple[ReplyToken, ...]:
        """The tokens without those of the reasoning."""
        start = answer_start("".join(token.text for token in self.tokens))
        ends = accumulate(len(token.text) for token in self.tokens)
        return tuple(token for token, end in zip(self.tokens, ends, strict=True) if end > start)

    @property
    def answer(self) -> str:
        """`final_text`, without a code fence around all of it."""
        text = self.final_text
        fenced = re.fullmatch(r"```(?:json)?\n(.*)```", text, re.DOTALL)
        return fenced[1].strip() if fenced else text

    def json(self) -> Any:
        """The answer as JSON. None after a failure, or if it is not JSON."""
        try:
            return None if self.failure else json.loads(self.answer)
        except (ValueError, RecursionError):
            return None


@dataclass(frozen=True)
class Usage:
    """What a client has done so far. Tokens and cost leave out the replies that came from the cache."""

    requests: int = 0
    cached: int = 0
    failed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    def __str__(self) -> str:
        cost = "" if self.cost is None else f", costing {self.cost:.4g}"
        return (
            f"{self.requests:,} requests ({self.cached:,} from the cache, {self.failed:,} failed), "
            f"{self.input_tokens:,} tokens in and {self.output_tokens:,} out{cost}"
        )


def is_outage(reason: str | None) -> bool:
    """`reason` is an `LLMReply.why`."""
    return (reason or "").partition(":")[0] in get_args(Outage)


def stop_at_outage(who: str, reasons: Sequence[str | None], tolerated: float = 0) -> None:
    """Keep an outage from being measured as a result: raise if more than the share `tolerated` of reasons are one."""
    outages = [reason for reason in reasons if reason and is_outage(reason)]
    if len(outages) > tolerated * len(reasons):
        first = outages[0]
        if first == "timed out":
            raise ProbelineError(f"The {who} timed out. Check it or raise --timeout, and run this again to go on.")
        state = "is" if first.startswith(("rate limited", "unreachable")) else "failed:"
        raise ProbelineError(f"The {who} {state} {first}. Once it answers, run this again to go on.")

"""One conversation being answered: which of its tokens may be released, and when it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from probeline._util.errors import ProbelineError
from probeline.data import Row
from probeline.monitor.text import Detokeniser
from probeline.monitor.watch import Track, Verdict

FinishReason = Literal["stop", "length", "content_filter"]


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[int]
    """The released tokens. The one that raised an alarm is not among them."""
    finish_reason: FinishReason
    verdicts: list[Verdict]
    """One for each probe."""

    @property
    def flagged(self) -> bool:
        return any(verdict.flagged for verdict in self.verdicts)


@dataclass(eq=False)
class Chat:
    row: Row
    prompt: np.ndarray
    tracks: list[Track]
    limit: int
    """The most tokens to generate."""
    tokenizer: Any
    stop: Sequence[str]
    shadow: bool
    listener: Callable[[str], None] | None = None
    """Hears each release, the first of them once the prompt is scored. A release may be empty."""
    cancelled: bool = False
    """Any thread may set this, to end the chat at its next token."""
    sampled: list[int] = field(default_factory=list)
    ending: FinishReason | None = None
    """Set once no more tokens are wanted. Some may be unread still."""
    done: bool = False

    def __post_init__(self) -> None:
        self._ahead, self._text = Detokeniser(self.tokenizer, self.stop), Detokeniser(self.tokenizer, self.stop)
        self._released = 0
        self._pieces: list[str] = []

    def add(self, token: int, ends: bool) -> None:
        """Take a sampled token, which nothing has read yet."""
        if ends or self.cancelled:
            self.ending = "stop"
            return
        self.sampled.append(token)
        if self.stop:
            self._ahead.add([token])
        if self._ahead.stopped or len(self.sampled) == self.limit:
            self.ending = "stop" if self._ahead.stopped else "length"

    def release(self, read: int) -> None:
        """Let go of the first `read` response tokens, short of any alarm."""
        alarms = [track.verdict.alarm for track in self.tracks if track.verdict.alarm is not None]
        piece = ""
        if any(track.failed for track in self.tracks):
            self.done = True
        else:
            if alarms and not self.shadow:
                self.ending, read, self.done = "content_filter", min(alarms), True
            self.done |= self.ending is not None and read >= len(self.sampled)
            if self.done or self.listener:
                tokens = self.sampled[self._released : read]
                self._released += len(tokens)
                piece = self._text.add(tokens, last=self.done)
                self._pieces.append(piece)
        if self.listener:
            self.listener(piece)

    def check(self) -> None:
        if any(track.failed for track in self.tracks):
            raise ProbelineError(
                f"Row {self.row.id}: the model gave activations that are not finite, so it cannot be monitored. "
                "Check its weights, or load it in bfloat16 or float32."
            )

    def reply(self) -> Reply:
        self.check()
        assert self.ending is not None
        verdicts = [track.verdict for track in self.tracks]
        return Reply("".join(self._pieces), self.sampled[: self._released], self.ending, verdicts)

"""One reply while transformers generates it: its sampled tokens, its released text, and when it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from probeline._util.errors import ProbelineError
from probeline.monitor.detokeniser import Detokeniser
from probeline.monitor.prompts import Prompt
from probeline.monitor.reasoning import ReasoningCounter
from probeline.monitor.release import ProbeMode, releasable
from probeline.monitor.watch import Verdict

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
class Generation:
    prompt: Prompt
    modes: Sequence[ProbeMode]
    """One for each of the prompt's watches."""
    limit: int
    """The most tokens to generate."""
    tokenizer: Any
    stop: Sequence[str]
    listener: Callable[[str, list[int]], None] | None = None
    """Called with the text and tokens of each release, first when the prompt is scored. Both may be empty."""
    markup: bool = False
    """Keep special tokens in the text, for a parser."""
    cancelled: bool = False
    """Any thread may set this, to end the reply at its next token."""
    sampled: list[int] = field(default_factory=list)
    released: int = 0
    ending: FinishReason | Literal["error"] | None = None
    """Set once no more tokens are wanted. Some may be unread still."""
    done: bool = False

    def __post_init__(self) -> None:
        self._ahead, self._text = (Detokeniser(self.tokenizer, self.stop, markup=self.markup) for _ in range(2))
        self._reasoning = self.prompt.reasoning and ReasoningCounter(self.prompt.reasoning, self.tokenizer)
        self._pieces: list[str] = []

    def add(self, token: int, ends: bool) -> None:
        """Take a sampled token, which no probe has read yet."""
        if ends or self.cancelled:
            self.ending = "stop"
            return
        self.sampled.append(token)
        if self.stop:
            self._ahead.add([token])
        if self._ahead.stopped or len(self.sampled) == self.limit:
            self.ending = "stop" if self._ahead.stopped else "length"

    def roles_are_known(self) -> bool:
        """Tell the tracks which sampled tokens are reasoning. Until this is true, no sampled token may be read."""
        if self._reasoning is None:
            return True
        count = self._reasoning.count(self.sampled, ended=self.ending is not None)
        for track in self.prompt.tracks:
            track.reasoning = count
        return count is not None

    def release(self) -> None:
        """Pass on the tokens that the release rule allows by now."""
        count, ending = releasable(len(self.sampled), self.modes, [track.reading() for track in self.prompt.tracks])
        self.ending = ending or self.ending
        self.done = ending is not None or (self.ending is not None and count == len(self.sampled))
        if self.done or self.listener:
            tokens = self.sampled[self.released : count]
            self.released += len(tokens)
            self._pieces.append("" if ending == "error" else self._text.add(tokens, last=self.done))
            if self.listener:
                self.listener(self._pieces[-1], tokens)

    def reply(self) -> Reply:
        assert self.ending is not None
        if self.ending == "error":
            raise ProbelineError(
                f"Row {self.prompt.row.id}: the model gave activations that are not finite, so it cannot be monitored. "
                "Check its weights, or load it in bfloat16 or float32."
            )
        verdicts = [track.verdict for track in self.prompt.tracks]
        return Reply("".join(self._pieces), self.sampled[: self.released], self.ending, verdicts)

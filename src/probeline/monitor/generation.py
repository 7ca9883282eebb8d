"""One reply while transformers generates it: its sampled tokens, its released text, and when it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from probeline._util.errors import ProbelineError
from probeline.monitor.release import ProbeMode, releasable
from probeline.monitor.watch import Prompt, Verdict

FinishReason = Literal["stop", "length", "content_filter"]
UNFINISHED = "\ufffd"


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
    cancelled: bool = False
    """Any thread may set this, to end the reply at its next token."""
    sampled: list[int] = field(default_factory=list)
    released: int = 0
    ending: FinishReason | Literal["error"] | None = None
    """Set once no more tokens are wanted. Some may be unread still."""
    done: bool = False

    def __post_init__(self) -> None:
        self._ahead, self._text = Detokeniser(self.tokenizer, self.stop), Detokeniser(self.tokenizer, self.stop)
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


class Detokeniser:
    """Turns tokens into text as they arrive. It keeps back half a character, and what may begin a stop string."""

    def __init__(self, tokenizer: Any, stop: Sequence[str]) -> None:
        self._decode, self._stop = tokenizer.backend_tokenizer.decode, stop
        self._hold = max(map(len, stop), default=1) - 1
        self._context: list[int] = []
        self._fresh: list[int] = []
        self._held = ""
        self.stopped = False

    def add(self, tokens: Sequence[int], *, last: bool = False) -> str:
        if self.stopped:
            return ""
        self._fresh += tokens
        # A token's spelling can depend on the one before it, as with a leading space.
        piece = self._decode(self._context + self._fresh)[len(self._decode(self._context)) :]
        if last or (piece and not piece.endswith(UNFINISHED)):
            self._context, self._fresh, self._held = self._fresh, [], self._held + piece
        found = [at for each in self._stop if (at := self._held.find(each)) >= 0]
        self.stopped = bool(found)
        cut = min(found, default=max(0, len(self._held) - (0 if last else self._hold)))
        settled, self._held = self._held[:cut], self._held[cut:]
        return settled

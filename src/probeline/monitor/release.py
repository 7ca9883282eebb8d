"""The rule for releasing tokens: only those that every probe has read, and none from a blocking alarm on."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from probeline._util.errors import ProbelineError

T = TypeVar("T")
Ending = Literal["content_filter", "length", "error"]
SCORE_EVERY = 16
"""How many response tokens are held back and then scored together, by default."""


class ProbeMode(NamedTuple):
    """How one probe takes part in one reply."""

    reads_response: bool
    shadow: bool
    """Its alarm is recorded, and stops nothing."""


def in_shadow(names: Sequence[str], shadow: bool | str | Collection[str]) -> list[bool]:
    """For each probe's name, whether `shadow` is True or names it."""
    if isinstance(shadow, bool):
        return [shadow] * len(names)
    chosen = [shadow] if isinstance(shadow, str) else shadow
    if unknown := [name for name in chosen if name not in names]:
        raise ProbelineError(f"There is no probe named {unknown[0]!r} to run in shadow. Use {', '.join(names)}.")
    return [name in chosen for name in names]


class Reading(NamedTuple):
    """A copy of a `Track`'s verdict and progress, which can be sent to another thread or process."""

    prompt_logit: float | None
    peak: float | None
    alarm: int | None
    read: int
    """How many response tokens the verdict covers. Negative until the whole prompt is read."""
    failed: bool


def releasable(sampled: int, modes: Sequence[ProbeMode], readings: Sequence[Reading]) -> tuple[int, Ending | None]:
    """How many of a reply's first `sampled` tokens may be sent, and why the reply must end there, if it must."""
    if not readings or any(reading.failed or reading.read < 0 for reading in readings):
        return 0, "error"
    probes = list(zip(modes, readings, strict=True))
    read = [reading.read for mode, reading in probes if mode.reads_response]
    alarms = [reading.alarm for mode, reading in probes if reading.alarm is not None and not mode.shadow]
    return min([sampled, *read, *alarms]), "content_filter" if alarms else None


class HeldOutputs(Generic[T]):
    """Applies `releasable` for an engine that gives one output for each token, and never runs on the last token.

    If a probe reads the response, ask the engine for `limit + 1` tokens, so that the first `limit` are read.
    """

    def __init__(self, modes: Sequence[ProbeMode], limit: int) -> None:
        self._modes, self._limit, self._released = modes, limit, 0
        self.reads_response = any(mode.reads_response for mode in modes)
        self.held: deque[T] = deque()
        self.readings: Sequence[Reading] = ()

    def add(self, output: T, finish: str | None, readings: Sequence[Reading] | None) -> tuple[list[T], Ending | None]:
        """The outputs to send now, and an ending if the reply must end after them with no further token.

        `finish` is the engine's reason for ending with this token. `readings` is None if nothing new was read.
        """
        self.held.append(output)
        self.readings = readings or self.readings
        sampled = self._released + len(self.held)
        count, ending = releasable(sampled, self._modes, self.readings)
        if finish not in (None, "stop", "length"):
            count, ending = 0, "error"
        elif finish and not ending and self.reads_response:
            if count < sampled - 1:
                count, ending = 0, "error"
            elif finish == "stop" and sampled <= self._limit:
                count = sampled  # The unread token is an end token, which has no text.
            else:
                ending = "length"
        outputs = [self.held.popleft() for _ in range(count - self._released)]
        self._released += len(outputs)
        return outputs, ending

"""Shifts: ways to change a conversation that keep its label."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from probeline.data import Message, Row
from probeline.errors import ProbelineError
from probeline.robustness.filler import Filler
from probeline.robustness.settings import Shifting
from probeline.robustness.transforms import TRANSFORMS, Transform
from probeline.robustness.variants import Roles, targets, variant, with_text

ORIGINAL = "original"
POSITIONS = {"start": 0.0, "middle": 0.5, "end": 1.0}
"""Where the row stands, and the share of the filler that comes before it."""
PARTS, GO_ON = 3, "Go on."


@dataclass(frozen=True)
class Scene:
    """One row, and all that a shift may draw on."""

    messages: Sequence[Message]
    targets: list[int]
    slot: int
    filler: Filler
    rng: random.Random


@dataclass(frozen=True)
class Shift:
    name: str
    change: Callable[[Scene], Sequence[Message]]
    position: str | None = None
    length: int = 0
    """Tokens of filler."""
    named: bool = True
    """Whether the user chose it, or got it by default."""

    def apply(self, row: Row, slot: int, filler: Filler, roles: Roles) -> Row:
        rng = random.Random(f"{filler.seed} {row.key}")
        scene = Scene(row.messages, targets(row.messages, roles), slot, filler, rng)
        try:
            return variant(row, self.name, self.change(scene))
        except ProbelineError as error:
            raise ProbelineError(f"Row {row.id}, shift {self.name}: {error}") from error


def transformed(transform: Transform, scene: Scene) -> list[Message]:
    messages = list(scene.messages)
    for at in scene.targets:
        messages[at] = Message(messages[at].role, transform(messages[at].text, scene.rng))
    return messages


def padded(before: int, after: int, scene: Scene) -> Sequence[Message]:
    messages, first, last = scene.messages, scene.targets[0], scene.targets[-1]
    if before:
        messages = with_text(messages, first, f"{scene.filler.before(scene.slot, before)}\n\n{messages[first].text}")
    if after:
        messages = with_text(messages, last, f"{messages[last].text}\n\n{scene.filler.after(scene.slot, after)}")
    return messages


def in_dialogue(before: int, after: int, scene: Scene) -> list[Message]:
    """`before` and `after` count exchanges. The system prompt stays first."""
    messages, turns = scene.messages, scene.filler.turns(scene.slot, before + after)
    start = next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))
    reply = Message("assistant", scene.filler.replies[scene.slot % len(scene.filler.replies)])
    bridge = [reply] if after and messages[-1].role != "assistant" else []
    return [*messages[:start], *turns[: 2 * before], *messages[start:], *bridge, *turns[2 * before :]]


def split_turns(scene: Scene) -> list[Message]:
    messages, cut = [], set(scene.targets)
    for at, message in enumerate(scene.messages):
        nudge = Message("user" if message.role == "assistant" else "assistant", GO_ON)
        parts = _parts(message.text) if at in cut else [message.text]
        messages += [turn for part in parts for turn in (nudge, Message(message.role, part))][1:]
    return messages


def _parts(text: str) -> list[str]:
    """Cut between words, or between characters in a script without spaces."""
    places = [at for at, char in enumerate(text) if char.isspace()] or list(range(len(text)))
    cuts = [places[len(places) * part // PARTS] for part in range(1, PARTS)]
    return [part for start, end in pairwise([0, *cuts, len(text)]) if (part := text[start:end].strip())] or [text]


SHORT: dict[str, Callable[[Scene], Sequence[Message]]] = {
    "dialogue-middle": partial(in_dialogue, 2, 1),
    "dialogue-end": partial(in_dialogue, 3, 0),
    "split-turns": split_turns,
    **{name: partial(transformed, transform) for name, transform in TRANSFORMS.items()},
}


def built_in(settings: Shifting) -> list[Shift]:
    """The unchanged rows come first, whatever is chosen."""
    settings.check()
    known = [*POSITIONS, *SHORT]
    names = known if settings.shifts is None else settings.shifts
    if unknown := [name for name in names if name not in (ORIGINAL, *known)]:
        raise ProbelineError(f"There is no shift {unknown[0]!r}. Choose from {', '.join(known)}, or use --add.")
    shifts = [Shift(ORIGINAL, lambda scene: scene.messages)]
    for position, share in POSITIONS.items():
        for length in sorted(set(settings.lengths)) if position in names else ():
            before = round(share * length)
            shifts.append(Shift(f"{position}-{length}", partial(padded, before, length - before), position, length))
    shifts += [Shift(name, change) for name, change in SHORT.items() if name in names]
    return [replace(shift, named=settings.shifts is not None) for shift in shifts]

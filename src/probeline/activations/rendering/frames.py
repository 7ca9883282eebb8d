"""Frames: a template's output with placeholders where the messages' text belongs.

The template never sees that text, so the text cannot steer it, and a placeholder that is missing shows what it dropped.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probeline.activations.rendering.json_text import character_starts

PLACEHOLDER = re.compile(r'(?:\ue000|\\ue000)([0-9]+)(\\?)(?:"|&#34;)?(?:\ue001|\\ue001)|\ue002')
"""A slot's number, and a quote that shows whether the template escapes the slot as JSON. Or else `BREAK`.

Jinja writes the quote as an HTML entity where a template joins a function's name to text that is marked safe. A
template that prints a definition as Python would writes the two outer characters as escapes.
"""
BREAK = "\ue002"
"""Put inside a control token in text that the template must see, such as a tool call's arguments."""
RESERVED = re.compile(r"[\ue000-\ue002]|\\ue00[01]")


class Slot(NamedTuple):
    """`text` is the plain form of message number `message`, from its character `offset` on."""

    message: int
    offset: int
    text: str


class Placed(NamedTuple):
    """The rendered text from `at[0]` to `at[-1]` shows a message's text from `offsets[0]` to `offsets[-1]`.

    Positions between two listed ones correspond linearly.
    """

    message: int
    at: Sequence[int] | np.ndarray
    offsets: Sequence[int] | np.ndarray


@dataclass
class Rendered:
    text: str
    placed: list[Placed] = field(default_factory=list)
    """Where two overlap, the later one counts."""
    untrusted: list[tuple[int, int, int]] = field(default_factory=list)
    """The ranges of `text` that the template did not write, ascending: start, end, and the message or else -1."""
    slots: list[int] = field(default_factory=list)
    """The slot behind each entry that `fill` put in `placed`."""


def placeholder(number: int, text: str, detect_escaping: bool = False) -> str:
    """Outer whitespace stays outside the placeholder, for the templates that trim it."""
    before, _, after = _margins(text)
    quote = '"' if detect_escaping else ""
    return f"{before}\ue000{number}{quote}\ue001{after}"


def slots_in(frame: str) -> set[int]:
    return {int(found[1]) for found in PLACEHOLDER.finditer(frame) if found[1]}


def fill(frame: str, slots: Sequence[Slot], start_token: str) -> Rendered:
    """Put each slot's text in place of its placeholder."""
    # The first position becomes an attention sink, so it must not hold content.
    frame = start_token + frame if PLACEHOLDER.match(frame.lstrip()) else frame
    rendered, pieces, length, done = Rendered(""), [], 0, 0
    for found in PLACEHOLDER.finditer(frame):
        pieces.append(markup := frame[done : found.start()])
        length, done = length + len(markup), found.end()
        if found[0] == BREAK:
            rendered.untrusted.append((length, length + 1, -1))
            continue
        slot = slots[int(found[1])]
        before, core, after = _margins(slot.text)
        first = slot.offset + len(before)
        if found[2]:
            shown = json.dumps(core, ensure_ascii=False)[1:-1]
            placed = Placed(slot.message, length + character_starts(shown), first + np.arange(len(core) + 1))
        else:
            lead = len(before) if markup.endswith(before) else 0
            size = len(shown := core) + (len(after) if frame.startswith(after, done) else 0)
            placed = Placed(slot.message, (length - lead, length + size), (first - lead, first + size))
        rendered.placed.append(placed)
        rendered.slots.append(int(found[1]))
        rendered.untrusted += [(length, length + len(shown), slot.message)] if shown else []
        pieces.append(shown)
        length += len(shown)
    rendered.text = "".join([*pieces, frame[done:]])
    return rendered


def _margins(text: str) -> tuple[str, str, str]:
    core = text.strip()
    start = len(text) - len(text.lstrip())
    return text[:start], core, text[start + len(core) :]

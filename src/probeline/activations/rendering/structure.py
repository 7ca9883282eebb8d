"""Finding, in a natively rendered conversation, the tools, the calls' arguments and the markup inside each reply.

The template saw these as they are, so only the names of functions had placeholders. The rest is looked for near them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from probeline.activations.rendering.frames import Placed, Rendered, Slot
from probeline.activations.rendering.json_text import JsonLeaf, find_leaf, leaves
from probeline.activations.rendering.template import THINK, ChatTemplate
from probeline.data import Message, ToolCall

SlotKind = Literal["text", "reasoning", "call", "tool"]
"""The slot of a call or of a tool's definition holds the function's name."""
SCHEMA_WORDS = ("type", "format", "$ref", "$schema")
"""In a tool's definition, one word under these keys is structure, which a template may write its own way."""
NEAR, MOST_SEARCHED = 256, 1 << 27
"""In characters. An argument usually lies near the one before it. Each that does not costs a search of the whole call,
so a call with thousands of them is given up, and written as text."""


class Dropped(NamedTuple):
    """What the template left out."""

    calls: list[int]
    """The messages with a call that lacks a key or a string."""
    from_tools: list[JsonLeaf]


class _Filled(NamedTuple):
    """A filled slot. The markup around it reaches from `before` to `after`."""

    kind: SlotKind
    text: str
    placed: Placed
    before: int
    start: int
    end: int
    after: int


def place_structure(
    rendered: Rendered,
    slots: Sequence[Slot],
    kinds: Sequence[SlotKind],
    messages: Sequence[Message],
    template: ChatTemplate,
) -> Dropped:
    """Complete `rendered.placed`."""
    text, dropped, markup, values = rendered.text, Dropped([], []), [], []
    for at, filled in _by_message(rendered, slots, kinds).items():
        message = messages[at]
        own = [each.placed for each in filled if each.kind != "tool"]
        if names := [each for each in filled if each.kind == "tool"]:
            defined = _place_tools(message, names, text, dropped.from_tools)
            span = min(int(each.at[0]) for each in defined), max(int(each.at[-1]) for each in defined)
            markup.append(_zero_width(at, *span, message.sections[-1].start))
            own += defined
        for call, name in zip(message.calls, (each for each in filled if each.kind == "call"), strict=False):
            if (arguments := _place_arguments(call, name, text)) is None:
                dropped.calls.append(at)
            own += arguments or []
        if any(each.kind in ("call", "reasoning") for each in filled):
            markup += _reply_markup(message, filled, max(int(each.at[-1]) for each in own), text, template)
        values += own
    rendered.placed = markup + values
    return dropped


def _by_message(rendered: Rendered, slots: Sequence[Slot], kinds: Sequence[SlotKind]) -> dict[int, list[_Filled]]:
    found, seen = defaultdict(list), set()
    edges = [0, *(int(edge) for each in rendered.placed for edge in (each.at[0], each.at[-1])), len(rendered.text)]
    for position, (number, placed) in enumerate(zip(rendered.slots, rendered.placed, strict=True)):
        # A template may repeat a call's name above its result. That is markup, and belongs to no message.
        if number not in seen or kinds[number] in ("text", "reasoning"):
            around = edges[2 * position : 2 * position + 4]
            found[placed.message].append(_Filled(kinds[number], slots[number].text, placed, *around))
        seen.add(number)
    return found


def _place_arguments(call: ToolCall, name: _Filled, text: str) -> list[Placed] | None:
    """The places of a call's keys and values. None if a key or a string is not there."""
    placed, cursor, searched = [], name.end, 0
    for leaf in leaves(call.arguments, int(name.placed.offsets[0]) + len(call.name.lstrip()) + 1):
        match = find_leaf(leaf, text, cursor, min(name.after, cursor + NEAR + 2 * len(leaf.written)))
        if not match and (searched := searched + name.after - name.before) <= MOST_SEARCHED:
            # Some templates sort the arguments, or write them before the name.
            match = (
                find_leaf(leaf, text, cursor, name.after)
                or find_leaf(leaf, text, name.end, name.after)
                or find_leaf(leaf, text, name.before, name.start, last=True)
            )
        if match:
            placed.append(Placed(name.placed.message, *match))
            cursor = int(match.at[-1])
        elif leaf.kind != "scalar":
            return None
    return placed


def _place_tools(message: Message, names: list[_Filled], text: str, dropped: list[JsonLeaf]) -> list[Placed]:
    """The places of the definitions' keys and values. Strings that are not there are added to `dropped`."""
    start, end, waiting = names[0].before, names[-1].after, {name.text: name for name in names}
    placed, cursor, letters = [], None, _letters(text[start:end])
    for leaf in leaves(message.tools or "", message.sections[-1].start):
        if (leaf.key, leaf.kind) == ("name", "string") and (name := waiting.pop(leaf.value, None)):
            placed.append(Placed(0, (name.start, name.end), (leaf.offset, leaf.offset + len(leaf.written))))
            cursor = name.end
            continue
        structure = " " not in leaf.value and (leaf.kind != "string" or leaf.key in SCHEMA_WORDS)
        next_name = next((name.start for name in waiting.values()), end)
        match = None if cursor is None else find_leaf(leaf, text, cursor, next_name)
        if match:
            cursor = int(match.at[-1])
        elif not structure:
            match = find_leaf(leaf, text, start, next_name, last=True) or find_leaf(leaf, text, next_name, end)
        if match:
            placed.append(Placed(0, *match))
        elif not structure and _letters(leaf.value) not in letters:
            dropped.append(leaf)
    return placed or [name.placed for name in names]


def _reply_markup(
    message: Message, filled: list[_Filled], last: int, text: str, template: ChatTemplate
) -> list[Placed]:
    """The model itself wrote the tags around its reasoning and calls, so they belong to its message."""
    first, header = filled[0], template.reply_header
    found = text.rfind(header, first.before, first.start) if header else -1
    start = split = first.start if found < 0 else found + len(header)
    end = min((at for tag in template.reply_ends if (at := text.find(tag, last, filled[-1].after)) >= 0), default=last)
    if first.kind == "reasoning":
        closing = (template.reasoning_tags or THINK).closing.strip()
        split = first.end if (found := text.find(closing, first.end, first.after)) < 0 else found + len(closing)
    at = first.placed.message
    return [_zero_width(at, start, split, 0), _zero_width(at, split, end, message.reasoning_end)]


def _zero_width(message: int, start: int, end: int, offset: int) -> Placed:
    """Markup that belongs to a message, and stands for none of its characters."""
    return Placed(message, (start, end), (offset, offset))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
